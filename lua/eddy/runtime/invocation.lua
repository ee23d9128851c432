-- The command line, as C has parsed it.
local cell = require "eddy.runtime.cell"
local ffi = require "ffi"
local options = require "eddy.base.options"
local C = require("eddy.base.host").bind()

local given = C.app_invocation(cell.app)

local invocation = {
  command = ffi.string(given.command),
  ---The app's file.
  subject = given.subject ~= nil and ffi.string(given.subject) or nil,
  ---A second word, such as a queue's name.
  object = given.object ~= nil and ffi.string(given.object) or nil,
  ---@type string[]
  arguments = {},
}

for index = 1, given.argument_count do
  invocation.arguments[index] = ffi.string(given.arguments[index - 1])
end

---@param name string without the dashes
---@return string[] # each value that the flag was given; "" for a switch
function invocation.values(name)
  local values = {}
  for index = 0, given.flag_count - 1 do
    local flag = given.flags[index]
    if ffi.string(flag.name) == name then values[#values + 1] = ffi.string(flag.value) end
  end
  return values
end

---@param name string
---@return string?
function invocation.value(name) return invocation.values(name)[1] end

---The value of a flag that may be a number, in the form that the check gives.
---@param name string
---@param check eddy.Check
---@param default? any
---@return any
function invocation.checked(name, check, default)
  local text = invocation.value(name)
  local value = tonumber(text) or text or default
  return value and options.argument("--" .. name, check, value)
end

return invocation
