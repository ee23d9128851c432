-- What a message that is sent again for an event gets in place of a second turn of its handler.
local errors = require "eddy.base.errors"
local refs = require "eddy.actor.ref"
local values = require "eddy.actor.values"

local LONGEST_SHOWN = 300

local repeats = {}

---Compares two messages by value. Their bytes would not do, as the order of a table's keys differs between runs.
---@param one any
---@param other any
---@return boolean
local function is_same(one, other)
  if one == other or one ~= one and other ~= other then return true end
  -- A spawned actor of an earlier run cannot be told from its successor in this one.
  if refs.of(one) and refs.of(other) then return not (refs.addresses[one] or refs.addresses[other]) end
  if type(one) ~= "table" or type(other) ~= "table" then return false end
  local surplus = 0
  for key, value in pairs(one) do
    if type(key) ~= "table" and not is_same(value, other[key]) then return false end
    surplus = surplus + 1
  end
  for _ in pairs(other) do
    surplus = surplus - 1
  end
  return surplus == 0
end

---@param kept any
---@return string
local function show(kept)
  local list, texts = { values.spread(values.restore(kept)) }, {}
  for index = 1, (values.restore(kept)) do
    local ok, text = pcall(require("eddy.json").encode, list[index])
    texts[index] = ok and text or errors.show(list[index])
  end
  local text = table.concat(texts, ", ")
  return #text > LONGEST_SHOWN and text:sub(1, LONGEST_SHOWN):gsub("[\192-\255][\128-\191]*$", "") .. "..." or text
end

---@param ref eddy.Ref
---@param first eddy.Receipt
---@param kept any the message that has come again, as `values.keep` gives it
---@return eddy.Error? # unless the two are the same
function repeats.conflict(ref, first, kept)
  if is_same(first.message, kept) then return nil end
  local format = "this event has already changed %s with the message (%s), and now sends (%s) in its place; "
    .. "a message to a durable actor must depend only on the event"
  return errors.permanent(errors.bare("invalid", format:format(refs.describe(ref), show(first.message), show(kept))))
end

return repeats
