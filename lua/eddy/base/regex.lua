-- Regular expressions: `eddy.regex`.
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local options = require "eddy.base.options"
local C = require("eddy.base.host").bind "base/regex"

local sub = string.sub
local FOUND, NOT_FOUND = C.REGEX_FOUND, C.REGEX_NOT_FOUND

---The groups by number and by name, with the whole match at 0. A group that took no part is nil.
---@alias eddy.RegexMatch table<integer|string, string>

---@class eddy.Regex
---@field source string the expression as it was written
---@field package compiled ffi.cdata*
---@field package spans any where the groups of the last search lie
---@field package group_count integer
---@field package names table<integer, string> by group
---@field package template? { text: string, pieces: ffi.cdata*, replacement: any } the last one used
---@field package make_match? fun(text: string, spans: any): eddy.RegexMatch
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

---@param text string
---@param span any
---@return string?
local function part_of(text, span) return span.start >= 0 and sub(text, span.start + 1, span["end"]) or nil end

---A table constructor copies a ready table, which is quicker than inserting each name.
---@param self eddy.Regex
---@return fun(text: string, spans: any): eddy.RegexMatch
local function compile_match_maker(self)
  local fields, assignments = { "[0] = part(text, spans[0])" }, {}
  for group = 1, self.group_count do
    fields[#fields + 1] = ("(part(text, spans[%d]))"):format(group)
  end
  for group, name in pairs(self.names) do
    fields[#fields + 1] = ("[%q] = false"):format(name)
    assignments[#assignments + 1] = ("made[%q] = made[%q] or made[%d]"):format(name, name, group)
  end
  local source = "local part = ... return function(text, spans) local made = { %s } %s return made end"
  return assert(load(source:format(table.concat(fields, ","), table.concat(assignments, " ")), "=[eddy]regex"))(part_of)
end

---@param self eddy.Regex
---@param text string
---@return eddy.RegexMatch
local function groups_of(self, text)
  self.make_match = self.make_match or compile_match_maker(self)
  return self.make_match(text, self.spans)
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
---@param pieces table[] gains each group of that name
local function add_groups(self, name, pieces)
  local count = #pieces
  for group = 0, self.group_count do
    if self.names[group] == name or tostring(group) == name then pieces[#pieces + 1] = { group } end
  end
  if #pieces > count then return end
  errors.raise("invalid", "regex:replace: %s has no group %s", errors.show(self.source), errors.show(name))
end

---@param self eddy.Regex
---@param text string with `$1`, `$name`, `${name}` and `$$`
local function set_template(self, text)
  local pieces, at = {}, 1
  while at <= #text do
    local name, after
    for _, form in ipairs { "^%${([%w_]+)}()", "^%$(%d+)()", "^%$([%w_]+)()" } do
      if not name then
        name, after = text:match(form, at)
      end
    end
    if name then
      add_groups(self, name, pieces)
    else
      local is_escape = sub(text, at, at + 1) == "$$"
      after = is_escape and at + 2 or text:find("$", at + 1, true) or #text + 1
      pieces[#pieces + 1] = { -1, { at - 1, is_escape and at or after - 1 } }
    end
    at = after
  end
  local array = ffi.new("struct regex_piece[?]", #pieces, pieces)
  self.template =
    { text = text, pieces = array, replacement = ffi.new("struct regex_replacement", text, array, #pieces) }
end

---@param self eddy.Regex
---@param text string
---@param replace fun(match: eddy.RegexMatch): any
---@param limit number
---@return string
local function replace_by_function(self, text, replace, limit)
  local parts, copied, whole = {}, 0, self.spans[0]
  local found = find_first(self, text)
  while found do
    local start, stop = whole.start, whole["end"]
    local given = replace(groups_of(self, text)) or sub(text, start + 1, stop)
    if type(given) ~= "number" then options.argument("regex:replace: the function's result", options.string, given) end
    parts[#parts + 1], copied = sub(text, copied + 1, start) .. given, stop
    -- The function may have used this expression, or waited while another handler did.
    whole.start, whole["end"] = start, stop
    found = #parts < limit and find_next(self, text)
  end
  return table.concat(parts) .. sub(text, copied + 1)
end

---@param text string
---@param with string|fun(match: eddy.RegexMatch): string|number|false|nil a function's nil keeps the match
---@param limit? integer the most matches to replace; default all
---@return string
function Regex:replace(text, with, limit)
  check_call(self, "regex:replace", text)
  local most = limit == nil and math.huge or options.argument("regex:replace: the limit", options.count, limit)
  if type(with) == "function" then return replace_by_function(self, text, with, most) end
  if not self.template or self.template.text ~= with then
    set_template(self, options.argument("regex:replace: the replacement, if no function,", options.string, with))
  end
  local replacement = self.template.replacement
  local status = C.regex_replace(self.compiled, text, #text, most, self.spans, replacement)
  return is_found(self, status) and ffi.string(replacement.made, replacement.made_size) or text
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
  local group_count, names = C.regex_group_count(compiled), {}
  for group = 1, group_count do
    local name = C.regex_group_name(compiled, group)
    if name ~= nil then names[group] = ffi.string(name) end
  end
  if cached_count == MOST_CACHED then
    cache, cached_count = { [true] = {}, [false] = {} }, 0
  end
  known = setmetatable({
    source = source,
    compiled = ffi.gc(compiled --[[@as ffi.cdata*]], C.regex_free),
    spans = ffi.new("struct regex_span[?]", group_count + 1),
    group_count = group_count,
    names = names,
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
