-- Groups failures by their cause: the loop, the error's kind, and its message without the values that it quotes.
local hash = require "eddy.base.hash"
local shown = require "eddy.inspect.shown"

local causes = {}

local LONGEST_COMPARED = 300

---@param message string
---@return string # the same for `no user "ann" in row 3` and `no user "bob" in row 17`, if one line raises both
local function pattern_of(message)
  local line, rest = message:sub(1, LONGEST_COMPARED):match "^([^%s:]*:%d+: )(.*)"
  rest = rest or message:sub(1, LONGEST_COMPARED)
  if rest:find('"', 1, true) then rest = rest:gsub('"[^"]*"?', "?") end
  -- An apostrophe within a word opens no quotation.
  if rest:find("'", 1, true) then rest = rest:gsub("%f[%w']'.-'%f[^%w']", "?") end
  return (line or "") .. rest:gsub("%f[%w_.@-][%a_.@-]*%d[%w_.@-]*", "?")
end

-- Failures come in floods of one message.
local last = {}

---@param scope string what the failures have in common besides, such as their loop
---@param err { kind: any, message: any }
---@return string id which reveals nothing of the message
function causes.identify(scope, err)
  if scope ~= last.scope or err.kind ~= last.kind or err.message ~= last.message then
    local text = ("%s\n%s\n%s"):format(scope, tostring(err.kind), pattern_of(tostring(err.message)))
    last = { scope = scope, kind = err.kind, message = err.message, id = bit.tohex(hash.of_text(text)) }
  end
  return last.id
end

---@param place string
---@param time number
---@param message string
---@param text? string the event
---@return table # one failure, as the page shows it
function causes.example(place, time, message, text)
  return {
    place = shown.excerpt(place),
    time = time,
    message = shown.excerpt(message),
    event = text and shown.excerpt(text),
  }
end

return causes
