-- Users' values as the texts that a trace and the inspector's page show.
local errors = require "eddy.base.errors"
local json = require "eddy.json"
local redact = require "eddy.inspect.redact"
local show = require "eddy.inspect.show"

local shown = {}

local LONGEST_TEXT = 2000

---@param value any
---@return string # JSON, if JSON can hold the value
function shown.text_of(value)
  if errors.is(value) then return tostring(value) end
  local ok, text = pcall(json.encode, value)
  if not ok then
    ok, text = pcall(show, value)
  end
  return ok and text or "?"
end

---Hides secrets before it cuts, since half of one would not be recognized.
---@param text string
---@return string
function shown.excerpt(text)
  text = redact(text)
  return #text > LONGEST_TEXT and text:sub(1, LONGEST_TEXT):gsub("[\192-\255][\128-\191]*$", "") .. "..." or text
end

---@param value any
---@return string
function shown.value(value) return shown.excerpt(shown.text_of(value)) end

---@param name string a source's or a destination's, which may go on with its options
---@return string
function shown.address(name)
  name = name:match "^[^%c]*"
  if name:find "^%a+://" then name = name:match("^[^?#]*"):gsub("^(%a+://)[^/]*@", "%1") end
  return redact(name:match "^[^?]*")
end

return shown
