-- The host's functions that turn values into bytes and back (host/value/native.c), and what they ask of Lua.
local errors = require "eddy.base.errors"
local integer = require "eddy.value.integer"
local shape = require "eddy.value.shape"

local MOST_PATH_STEPS = 16

local codec = {
  ---The metatable of JSON arrays.
  array = {},
  ---Of a message, as in host/value/packed.h.
  MOST_DEPTH = 1000,
}

---@class eddy.OpaqueKind a kind of value, such as a ref, that messages carry as it is
---@field name string the same in every cell and every run
---@field is fun(value: any): boolean asked of FFI objects, userdata, and tables with a metatable
---@field resolve? fun(value: table): any what a table of this kind arrives as, if not as itself
---@field to_bytes fun(value: any): string?
---@field from_bytes fun(bytes: string): any

---@type eddy.OpaqueKind[], table<string, eddy.OpaqueKind>
local kinds, kind_named = {}, {}

---@param kind eddy.OpaqueKind
function codec.register(kind)
  kinds[#kinds + 1], kind_named[kind.name] = kind, kind
end

---@param value any
---@return eddy.OpaqueKind?
function codec.opaque_kind(value)
  for index = 1, #kinds do
    if kinds[index].is(value) then return kinds[index] end
  end
end

---Has a table whose fields are worked out on demand, such as a request, hold them all, as it is about to be copied.
---One that is no value, such as a future, raises.
---@param value table one with a metatable
function codec.complete(value)
  local complete = rawget(debug.getmetatable(value), "__complete")
  if complete then complete(value) end
end

local hooks = { make_integer = integer.of_halves, new_shape = shape.new, add_spellings = shape.add_spellings }

---@param value any
---@return "int64"|"uint64"|"opaque"|nil
function hooks.kind_of(value)
  if type(value) == "table" then codec.complete(value) end
  return integer.kind_of(value) or codec.opaque_kind(value) and "opaque"
end

---@param value any
---@return string name
---@return string? bytes
function hooks.to_bytes(value)
  local kind = codec.opaque_kind(value) --[[@as eddy.OpaqueKind]]
  return kind.name, kind.to_bytes(value)
end

---@param name string
---@param bytes string
---@return any
function hooks.from_bytes(name, bytes)
  local kind = kind_named[name]
  if not kind then errors.raise("invalid", "a message holds a %s, which is not known here", errors.show(name)) end
  return kind.from_bytes(bytes)
end

---The metatable of structured errors.
codec.error = getmetatable(errors.bare("invalid", ""))
codec.native = require("eddy.value.native")(codec.array, codec.error, hooks)
---@type lightuserdata
codec.null = codec.native.decode "null"

---@param key any
---@return string
local function step_to(key)
  if type(key) == "string" and #key <= 60 and key:find "^[%a_][%w_]*$" then return "." .. key end
  return "[" .. require("eddy.base.bytes").printable(errors.show(key)) .. "]"
end

---Raises for a value that could not be written. A cycle shows as a table that is twice on the way down.
---@param format string takes the path and the fault
---@param fault string
---@param trail? any[] key, table, key, table and so on, from the fault out to the root
function codec.refuse(format, fault, trail)
  local steps, seen = { "value" }, {}
  for index = #(trail or {}), 2, -2 do
    ---@cast trail -nil
    local holder = trail[index]
    if seen[holder] then
      fault = ("is a cycle: it leads back to %s"):format(table.concat(steps, "", 1, seen[holder]))
      break
    end
    seen[holder], steps[#steps + 1] = #steps, step_to(trail[index - 1])
  end
  local path = table.concat(steps, "", 1, math.min(#steps, MOST_PATH_STEPS))
  if #steps > MOST_PATH_STEPS then path = path .. (#steps > MOST_PATH_STEPS + 1 and "[...]" or "") .. steps[#steps] end
  errors.raise("invalid", format, path, fault)
end

return codec
