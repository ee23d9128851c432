-- The options that say how a source's bytes become events. The formats themselves are the host's (host/format).
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local options = require "eddy.base.options"
local C = require("eddy.base.host").bind "format/format"

local format = {}

---An address turns an option that is all digits into a number.
---@type eddy.Check
local function word(value) return options.name(type(value) == "number" and tostring(value) or value) end

---@type eddy.Check
local function path(value)
  local text = word(value)
  return text and not ("." .. text .. "."):find "%.%." and text or nil, "a dotted path"
end

---@type eddy.Check
local function delimiter(value)
  if value == "tab" or value == "\\t" then return "\t" end
  local is_one = type(value) == "string" and value:find '^[^"\r\n%z\128-\255]$'
  return is_one and value or nil, 'one ASCII character that is no quote or line break, or "tab"'
end

---Gives the names as the host wants them.
---@type eddy.Check
local function names(value)
  local expected, list, seen = "a list of different names, or names between commas", {}, {}
  for name in word(value) and (word(value) .. ","):gmatch " *(.-) *," or string.gmatch("", ".") do
    list[#list + 1] = name
  end
  list = options.list(value) or list
  for _, name in ipairs(list) do
    if not options.name(name) or name:find "\n" or seen[name] then return nil, expected end
    seen[name] = true
  end
  return #list > 0 and table.concat(list, "\n") .. "\n" or nil, expected
end

---@class eddy.FormatOptions
---@field format? "json"|"csv"|"tsv"|"logfmt"|"syslog"|"access"|"text"
---@field pattern? string
---@field starts? string
---@field each? string
---@field encoding? string
---@field delimiter? string
---@field columns? string|string[]
---@field text? string|string[]

---What a source adds to its own options.
---@type table<string, eddy.Check>
format.OPTIONS = {
  format = options.one_of("json", "csv", "tsv", "logfmt", "syslog", "access", "text"),
  pattern = word,
  starts = word,
  each = path,
  encoding = word,
  delimiter = delimiter,
  columns = names,
  text = names,
}

---The formats that an option goes with. Without `format`, the option chooses the first.
local USES = {
  { "each", "json" },
  { "pattern", "text" },
  { "starts", "text" },
  { "delimiter", "csv", "tsv" },
  { "columns", "csv", "tsv" },
  { "text", "csv", "tsv", "logfmt", "text" },
}

---@param schema table<string, eddy.Check>
---@return table<string, eddy.Check> schema which has gained `format.OPTIONS`
function format.extend(schema)
  for name, check in pairs(format.OPTIONS) do
    schema[name] = check
  end
  return schema
end

---@param file string
---@return string? kind
---@return "gz"|"zst"|nil compression
function format.of_extension(file)
  local stem, last = file:lower():match "^(.*)%.(%w+)$"
  local compression = (last == "gz" or last == "zst") and last or nil
  local extension = compression and stem:match "%.(%w+)$" or last
  return (extension == "csv" or extension == "tsv") and extension or nil, compression
end

---@class eddy.Decoder
---@field handle any `const struct format *`, which lasts for ever
---@field kind string
---@field each? string
---@field is_plain boolean JSON in UTF-8, with no options

---@param what string
---@param checked table
---@param file? string
---@return string
local function choose_kind(what, checked, file)
  local by_extension = file and format.of_extension(file)
  local kind = checked.format
    or by_extension and not (checked.each or checked.pattern or checked.starts) and by_extension
  for _, use in ipairs(USES) do
    local option, fits = use[1], false
    kind = kind or checked[option] and use[2]
    for place = 2, #use do
      fits = fits or kind == use[place]
    end
    if checked[option] and not fits then
      errors.raise("invalid", "%s: %s goes with format=%s, not %s", what, option, table.concat(use, " or ", 2), kind)
    end
  end
  return kind or "json"
end

---@param what string names the source in an error
---@param checked table options that have passed `format.OPTIONS`, among any others
---@param file? string whose extension gives the default format
---@return eddy.Decoder
function format.decoder(what, checked, file)
  local kind = choose_kind(what, checked, file)
  local encoding = checked.encoding and not checked.encoding:lower():find "^utf%-?8$" and checked.encoding or nil
  local given, fault = ffi.new("struct format_options", { kind = kind }), ffi.new("char[?]", C.FORMAT_FAULT_BYTES)
  for name in pairs(format.OPTIONS) do
    if name ~= "format" then given[name] = checked[name] end
  end
  given.encoding = encoding
  local handle = C.format_find(given, fault)
  if handle == nil then errors.raise("invalid", "%s: %s", what, ffi.string(fault)) end
  return {
    handle = handle,
    kind = kind,
    each = checked.each,
    is_plain = kind == "json" and not (encoding or checked.each),
  }
end

return format
