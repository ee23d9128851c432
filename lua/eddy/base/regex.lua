-- Regular expressions: `eddy.regex`.
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local new_table = require "table.new"
local options = require "eddy.base.options"
local C = require("eddy.base.host").bind "base/regex"

local sub, concat = string.sub, table.concat
local FOUND, NOT_FOUND = C.REGEX_FOUND, C.REGEX_NOT_FOUND

---The groups by number and by name, with the whole match at 0. A group that took no part is nil.
---@alias eddy.RegexMatch table<integer|string, string>

---@class eddy.Regex
---@field source string the expression as it was written
---@field package compiled ffi.cdata*
---@field package spans any where the groups of the last search lie
---@field package group_count integer
---@field package names table<integer, string> by group
---@field package name_count integer
local Regex = {}
Regex.__index = Regex

function Regex:__tostring() return "regex " .. self.source end

---@param self eddy.Regex
---@param status any
---@return boolean
local function is_found(self, status)
  if status == FOUND then return true end
  if status == NOT_FOUND then return false end
  local format = "the regular expression %s reached its match limit: it backtracks too much on this text"
  return errors.raise("runaway", format, errors.show(self.source))
end

---@param self any
---@param what string
---@param text any
local function check_call(self, what, text)
  if getmetatable(self) == Regex and type(text) == "string" then return end
  errors.require_colon(self, Regex, what)
  options.argument(what .. ": the text", options.string, text)
end

---@param self eddy.Regex
---@param text string
---@return boolean
local function find_first(self, text) return is_found(self, C.regex_find(self.compiled, text, #text, 0, self.spans)) end

---@param self eddy.Regex
---@param text string
---@return boolean
local function find_next(self, text) return is_found(self, C.regex_find_next(self.compiled, text, #text, self.spans)) end

---@param self eddy.Regex
---@param text string
---@return eddy.RegexMatch
local function groups_of(self, text)
  local groups, spans, names = new_table(self.group_count, self.name_count), self.spans, self.names
  for group = 0, self.group_count do
    local start = spans[group].start
    if start >= 0 then
      local part = sub(text, start + 1, spans[group]["end"])
      groups[group] = part
      if names[group] then groups[names[group]] = part end
    end
  end
  return groups
end

---Whether the expression is found anywhere in the text.
---@param text string
---@return boolean
function Regex:test(text)
  check_call(self, "regex:test", text)
  return is_found(self, C.regex_find(self.compiled, text, #text, 0, nil))
end

---@param text string
---@return eddy.RegexMatch? first
function Regex:match(text)
  check_call(self, "regex:match", text)
  return find_first(self, text) and groups_of(self, text) or nil
end

---@param text string
---@return eddy.RegexMatch[]
function Regex:all(text)
  check_call(self, "regex:all", text)
  local matches, found = {}, find_first(self, text)
  while found do
    matches[#matches + 1] = groups_of(self, text)
    found = find_next(self, text)
  end
  return matches
end

---@param self eddy.Regex
---@param name string a group's name, or its number as digits
---@return integer|string key in a match
local function group_key(self, name)
  local number = name:find "^%d+$" and tonumber(name)
  if number and number <= self.group_count then return number end
  for _, known in pairs(self.names) do
    if known == name then return name end
  end
  return errors.raise("invalid", "regex:replace: %s has no group %s", errors.show(self.source), errors.show(name))
end

---@param self eddy.Regex
---@param template string with `$1`, `$name`, `${name}` and `$$`
---@return fun(match: eddy.RegexMatch): string
local function expander(self, template)
  return function(match)
    return (
      template:gsub("%$([%${]?)([%w_]*)(}?)", function(opening, name, closing)
        if opening == "$" then return "$" .. name .. closing end
        if opening == "{" and closing == "}" then return match[group_key(self, name)] or "" end
        if opening == "{" or name == "" then return nil end
        local group = name:match "^%d+" or name
        return (match[group_key(self, group)] or "") .. name:sub(#group + 1) .. closing
      end)
    )
  end
end

---@param self eddy.Regex
---@param text string
---@param replace fun(match: eddy.RegexMatch): any
---@return string
local function replacement_of(self, text, replace)
  local whole = self.spans[0]
  local start, stop = whole.start, whole["end"]
  local given = replace(groups_of(self, text))
  -- The function may have used this expression, or waited while another handler did.
  whole.start, whole["end"] = start, stop
  if not given then return sub(text, start + 1, stop) end
  if type(given) == "number" then return tostring(given) end
  return options.argument("regex:replace: the function's result", options.string, given)
end

---@param text string
---@param replacement string|fun(match: eddy.RegexMatch): string|number|false|nil a function's nil keeps the match
---@param limit? integer the most matches to replace; default all
---@return string
function Regex:replace(text, replacement, limit)
  check_call(self, "regex:replace", text)
  if type(replacement) ~= "function" then
    options.argument("regex:replace: the replacement, if no function,", options.string, replacement)
    if replacement:find("$", 1, true) then replacement = expander(self, replacement) end
  end
  local left = limit == nil and math.huge or options.argument("regex:replace: the limit", options.count, limit)
  local parts, count, copied, whole = {}, 0, 0, self.spans[0]
  local found = find_first(self, text)
  while found do
    parts[count + 1] = sub(text, copied + 1, whole.start)
    parts[count + 2] = type(replacement) == "string" and replacement or replacement_of(self, text, replacement)
    count, copied, left = count + 2, whole["end"], left - 1
    found = left > 0 and find_next(self, text)
  end
  if count == 0 then return text end
  parts[count + 1] = sub(text, copied + 1)
  return concat(parts)
end

---The text between the matches. An empty match splits only between two characters.
---@param text string
---@param limit? integer the most parts; the last has the rest of the text
---@return string[]
function Regex:split(text, limit)
  check_call(self, "regex:split", text)
  local most = limit == nil and math.huge or options.argument("regex:split: the limit", options.count, limit)
  local parts, count, copied, whole = {}, 1, 0, self.spans[0]
  local found = most > 1 and find_first(self, text)
  while found do
    if whole["end"] > copied and whole.start < #text then
      parts[count] = sub(text, copied + 1, whole.start)
      count, copied = count + 1, whole["end"]
    end
    found = count < most and find_next(self, text)
  end
  parts[count] = sub(text, copied + 1)
  return parts
end

---@overload fun(source: string, given?: { case?: boolean }): eddy.Regex
local regex = {}

local fault = ffi.new("char[?]", C.REGEX_FAULT_SIZE)

---Compiled expressions by source, so that one which is written inside a handler is not compiled for every event.
---@type table<boolean, table<string, eddy.Regex>> first by whether case is ignored
local cache, cached_count = { [true] = {}, [false] = {} }, 0
local MOST_CACHED = 1000

---@param what string names the caller in an error
---@param source any
---@param ignores_case boolean
---@return eddy.Regex
function regex.compile(what, source, ignores_case)
  local known = cache[ignores_case][source]
  if known then return known end
  options.argument(what .. ": the expression", options.string, source)
  local compiled = C.regex_compile(source, #source, ignores_case and C.REGEX_IGNORE_CASE or 0, fault)
  if compiled == nil then errors.raise("invalid", "%s: %s in %s", what, ffi.string(fault), errors.show(source)) end
  local group_count, names, name_count = C.regex_group_count(compiled), {}, 0
  for group = 1, group_count do
    local name = C.regex_group_name(compiled, group)
    if name ~= nil then
      names[group], name_count = ffi.string(name), name_count + 1
    end
  end
  if cached_count == MOST_CACHED then
    cache, cached_count = { [true] = {}, [false] = {} }, 0
  end
  known = setmetatable({
    source = source,
    compiled = ffi.gc(compiled, C.regex_free),
    spans = ffi.new("struct regex_span[?]", group_count + 1),
    group_count = group_count,
    names = names,
    name_count = name_count,
  }, Regex)
  cache[ignores_case][source], cached_count = known, cached_count + 1
  return known
end

---@param value any
---@return boolean
function regex.is(value) return getmetatable(value) == Regex end

---An expression that matches just this text.
---@param text string
---@return string
function regex.escape(text)
  options.argument("eddy.regex.escape: the text", options.string, text)
  return (text:gsub("[^%w_\128-\255]", "\\%0"))
end

local OPTIONS = { case = options.boolean }

---@param what string
---@param given any
---@return boolean
function regex.ignores_case(what, given) return given ~= nil and options.check(what, given, OPTIONS).case == false end

return setmetatable(regex --[[@as table]], {
  __call = function(_, source, given)
    return regex.compile("eddy.regex", source, regex.ignores_case("eddy.regex", given))
  end,
})
