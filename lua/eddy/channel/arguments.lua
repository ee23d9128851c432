-- A call's arguments as a JSON array, in which null stands for nil.
local errors = require "eddy.base.errors"
local json = require "eddy.json"
local options = require "eddy.base.options"

local arguments = {}

---The declared names of channels and methods, as JSON.
---@type table<string, string>
arguments.quoted = setmetatable({}, {
  __index = function(known, name) return rawset(known, name, json.encode(name))[name] end,
})

---Recursion, since a short loop here would keep the publisher's own from being compiled.
---@param list any[]
---@param count integer
local function fill_gaps(list, count)
  if count == 0 then return end
  if list[count] == nil then list[count] = json.null end
  return fill_gaps(list, count - 1)
end

---Raises if one of them is not JSON.
---@param ... any
---@return string
function arguments.encode(...)
  local list = { ... }
  fill_gaps(list, select("#", ...))
  return json.encode(json.array(list))
end

---@param list any decoded JSON, which it changes
---@return any ...
function arguments.spread(list)
  if type(list) ~= "table" or getmetatable(list) ~= getmetatable(json.array()) then
    errors.raise("invalid", "the arguments must be a JSON array")
  end
  local count = #list
  if count > 250 then errors.raise("invalid", "%d arguments are too many", count) end
  for index = 1, count do
    if rawequal(list[index], json.null) then list[index] = nil end
  end
  return unpack(list, 1, count)
end

---For a call from another process, whose app may differ.
---@param channel eddy.Channel
---@param name any
---@return eddy.Signature
function arguments.method_of(channel, name)
  local known = channel.methods
  return known[name] or errors.raise("invalid", "%s has no method %s", channel.what, options.unknown(name, known))
end

return arguments
