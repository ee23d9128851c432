-- Messages are values. `copy` serves within a cell; `pack` and `unpack` between cells and for what is stored. Both
-- ways give the same: shapes, arrays and errors stay what they are, and other metatables are left behind.
local codec = require "eddy.value.codec"
local count_keys = require "table.nkeys"
local errors = require "eddy.base.errors"
local integer = require "eddy.value.integer"
local new_table = require "table.new"
local shape = require "eddy.value.shape"

local native, type, metatable_of = codec.native, type, debug.getmetatable
local next_entry = require("eddy.base.globals").next_entry
local NULL, MOST_DEPTH = codec.null, codec.MOST_DEPTH

-- Compiled code picks among copiers one by one, so only the first few kinds of record that are often copied get one.
local MOST_COPIERS, MOST_COPIER_KEYS, COPIES_PER_SAMPLE = 12, 8, 251
-- The first few are made before the sender's loop is compiled, which then need not build the table that it sends.
local EARLY_COPIERS, COPIES_PER_EARLY_SAMPLE = 4, 13

local message = { register = codec.register }

---@param value any
---@return string
local function to_string(value)
  local packed, fault, trail = native.pack(value)
  if not packed then codec.refuse("cannot be sent or copied: %s %s", fault, trail) end
  return packed
end

message.to_string = to_string

---Appends the value. One that cannot be a message raises, and leaves the buffer as it was.
---@param buffer string.buffer
---@param value any
function message.pack(buffer, value) buffer:put(to_string(value)) end

---Takes one value from the front of the buffer. Corrupt bytes raise.
---@param buffer string.buffer
---@return any
function message.unpack(buffer)
  local value, size = native.unpack(buffer:ref())
  if not size then errors.raise("invalid", "a packed message is corrupt or cut short") end
  buffer:skip(size)
  return value
end

local lent = require("string.buffer").new()

---@param packed string from `to_string`
---@return any
function message.from_string(packed) return message.unpack(lent:set(packed)) end

---@type eddy.Copier
local copy_value

---For tables with that many keys. Each tries the one that was made before it, if the keys are not its own.
---@type table<integer, eddy.Copier>
local copiers = {}
local copier_count, until_sample = 0, COPIES_PER_EARLY_SAMPLE

---@param source table one that no copier takes
local function add_copier(source)
  local keys = {}
  until_sample = COPIES_PER_SAMPLE
  for key in next_entry, source do
    if type(key) ~= "string" or #key > 64 or #keys == MOST_COPIER_KEYS then return end
    keys[#keys + 1] = key
  end
  copiers[#keys] = require("eddy.value.generate").copier(keys, copy_value, copiers[#keys])
  copier_count = copier_count + 1
  if copier_count < EARLY_COPIERS then until_sample = COPIES_PER_EARLY_SAMPLE end
  if copier_count == MOST_COPIERS then until_sample = math.huge end
end

---@type eddy.Copier
local function copy_by_loop(source, depth, root)
  until_sample = until_sample - 1
  if until_sample <= 0 then add_copier(source) end
  local length = #source
  local copy = new_table(length, length == 0 and 4 or 0)
  for key, value in next_entry, source do
    copy[copy_value(key, depth, root)] = copy_value(value, depth, root)
  end
  return copy
end

---A loop would end the sender's trace, so short lists go without one.
---@param source table
---@param count integer its keys, of which 1 is one
---@param depth integer
---@param root any
---@return table?
local function copy_short_list(source, count, depth, root)
  if count == 1 then return { (copy_value(source[1], depth, root)) } end
  if count > 3 or rawget(source, 2) == nil then return nil end
  if count == 2 then return { copy_value(source[1], depth, root), (copy_value(source[2], depth, root)) } end
  if rawget(source, 3) == nil then return nil end
  local first, second = copy_value(source[1], depth, root), copy_value(source[2], depth, root)
  return { first, second, (copy_value(source[3], depth, root)) }
end

---@type eddy.Copier
local function copy_members(source, depth, root)
  local count, copy = count_keys(source), nil
  if count == 0 then return {} end
  if rawget(source, 1) ~= nil then
    copy = copy_short_list(source, count, depth, root)
  elseif copiers[count] then
    copy = copiers[count](source, depth, root)
  end
  return copy or copy_by_loop(source, depth, root)
end

function copy_value(value, depth, root)
  local kind = type(value)
  if kind == "string" or kind == "number" or kind == "boolean" or kind == "nil" then return value end
  if kind == "table" and depth < MOST_DEPTH then
    local meta = metatable_of(value)
    if not meta then return (copy_members(value, depth + 1, root)) end
    if meta == codec.array or shape.is(meta) or meta == codec.error then
      return (setmetatable(copy_members(value, depth + 1, root), meta))
    end
    codec.complete(value)
    local opaque = codec.opaque_kind(value)
    if not opaque then return (copy_members(value, depth + 1, root)) end
    return opaque.resolve and opaque.resolve(value) or value
  end
  if integer.kind_of(value) then return integer.intern(value) end
  local may_be_opaque = kind == "cdata" or kind == "userdata"
  if rawequal(value, NULL) or may_be_opaque and codec.opaque_kind(value) then return value end
  -- Packing meets the same fault, and names the path to it.
  to_string(root)
  errors.raise("invalid", "cannot be sent or copied: the value is nested more than %d deep", MOST_DEPTH)
end

---@generic T
---@param value T
---@return T
function message.copy(value) return (copy_value(value, 0, value)) end

return message
