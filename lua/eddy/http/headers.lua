-- Header lines to and from tables, and the bodies that go with them, for the client and the server alike.
local errors = require "eddy.base.errors"

local headers = {
  TOKEN = "^[%w!#$%%&'*+.^_`|~-]+$",
  TEXT = "content-type: text/plain; charset=utf-8\r\n",
  JSON = "content-type: application/json\r\n",
  FORM = "content-type: application/x-www-form-urlencoded\r\n",
  JSON_LINES = "content-type: application/x-ndjson\r\n",
}

---A list gives one line for each of its values.
---@alias eddy.Headers table<string, string|number|string[]>

-- A user's value for one of these could disagree with the body that is really sent.
local FRAMING = { ["content-length"] = true, ["transfer-encoding"] = true }

---Names are made lower-case. Repeated headers are joined, except `set-cookie`, which is always a list.
---@param text string lines that each end in a newline
---@return table<string, any>
function headers.parse(text)
  local parsed, position = {}, 1
  while true do
    local colon, line_end = text:find(":", position, true), text:find("\n", position, true)
    if not (colon and line_end) then return parsed end
    if colon < line_end then
      local name, first, last = text:sub(position, colon - 1):lower(), colon + 1, line_end
      while first <= last and text:byte(first) <= 32 do
        first = first + 1
      end
      while last >= first and text:byte(last) <= 32 do
        last = last - 1
      end
      local value, earlier = text:sub(first, last), parsed[name]
      if name == "set-cookie" then
        parsed[name] = earlier or {}
        table.insert(parsed[name], value)
      else
        parsed[name] = earlier and earlier .. (name == "cookie" and "; " or ", ") .. value or value
      end
    end
    position = line_end + 1
  end
end

---The value stays out of the errors, as it may be a secret.
---@param name string
---@param value any
---@return string
local function format_line(name, value)
  local text = type(value) == "string" and value or require("eddy.json.encoder").text_of(value)
  if not text then
    errors.raise("invalid", 'the header "%s" must be a string or a number; got a %s', name, type(value))
  end
  if text:find "[%z\1-\8\10-\31\127]" then
    errors.raise("invalid", 'the header "%s" holds a line break or another control character', name)
  end
  return name .. ": " .. text .. "\r\n"
end

---Raises if a name or value could break out of its line.
---@param given? eddy.Headers
---@param content_type string the line to add unless `given` has one
---@param left_out? string the name of one more that the host writes itself
---@return string lines
function headers.format(given, content_type, left_out)
  local lines = ""
  for name, value in pairs(given or {}) do
    if type(name) ~= "string" or not name:find(headers.TOKEN) then
      errors.raise("invalid", "%s cannot be the name of a header", errors.show(name))
    end
    local lower = name:lower()
    if lower == "content-type" then content_type = "" end
    if not FRAMING[lower] and lower ~= left_out then
      for _, each in ipairs(type(value) == "table" and value or { value }) do
        lines = lines .. format_line(lower, each)
      end
    end
  end
  return content_type .. lines
end

---@param given eddy.Headers|false
---@return string # the `content-length` line that `format` leaves out, or "" if there is no valid one
function headers.length_line(given)
  for name, value in pairs(given or {}) do
    local digits = name:lower() == "content-length" and tostring(value):match "^%d+$"
    if digits then return "content-length: " .. digits .. "\r\n" end
  end
  return ""
end

---A string goes as text, nil as nothing, and any other value as JSON.
---@param value any
---@return string body
---@return string content_type its header line
function headers.body(value)
  if type(value) == "string" then return value, headers.TEXT end
  if value == nil then return "", "" end
  return require("eddy.json").encode(value), headers.JSON
end

return headers
