-- Addresses of sources and destinations: `-`, a path, or `scheme:name`, each with optional `?name=value&...`.
local errors = require "eddy.base.errors"

local address = {}

---@class eddy.Address
---@field scheme string "file" for a path or `-`
---@field name string what follows the scheme, without the options
---@field options table<string, any>

---@param hex string
---@return string
local function byte_of(hex) return string.char(tonumber(hex, 16)) end

---Undoes percent-encoding.
---@param text string
---@return string
function address.unescape(text) return text:find("%", 1, true) and (text:gsub("%%(%x%x)", byte_of)) or text end

---@param text string
---@return any
local function option_value(text)
  text = address.unescape(text)
  if text == "true" or text == "false" then return text == "true" end
  return text:find "^%d+$" and tonumber(text) or text
end

---@param query string such as "drain=true&lease=5s"
---@return table<string, any>
function address.parse_options(query)
  local parsed = {}
  for pair in query:gmatch "[^&]+" do
    local option, value = pair:match "^([^=]*)=?(.*)$"
    parsed[option] = option_value(value)
  end
  return parsed
end

---@param text string
---@param schemes table<string, any> those that are known
---@return eddy.Address
function address.parse(text, schemes)
  local options = require "eddy.base.options"
  options.argument("an address", options.name, text)
  local scheme, rest = text:match "^(%l+):(.*)$"
  if scheme and not schemes[scheme] then
    errors.raise(
      "invalid",
      'unknown kind of address "%s:"%s (for a file of that name, write ./%s)',
      scheme,
      options.suggestion(scheme, schemes),
      text
    )
  end
  -- A URL's query belongs to the URL.
  if scheme and rest:sub(1, 2) == "//" then return { scheme = scheme, name = rest, options = {} } end
  local parsed = { scheme = scheme or "file", name = rest or text, options = {} }
  -- A glob may have a question mark before the options, and a regular expression within them.
  local name, query = parsed.name:match "^(.-)%?([%w_]+=.*)$"
  parsed.name, parsed.options = name or parsed.name, address.parse_options(query or "")
  if parsed.name == "" then errors.raise("invalid", "the address %s names nothing", errors.show(text)) end
  return parsed
end

return address
