-- An object's fields as JSON has them: in order, and with the null ones, which only its shape knows of.
local codec = require "eddy.value.codec"
local new_table = require "table.new"
local options = require "eddy.base.options"
local shapes = require "eddy.value.shape"

local native, next_entry = codec.native, require("eddy.base.globals").next_entry

-- A narrower layout is written anew for each null that goes, which gives a shape that other objects share.
local WIDE_LAYOUT_BYTES = 512

local fields = {}

local NO_KEYS = {}

---@param what string
---@param object table
---@return any # its shape, if it has one
local function metatable_of(what, object)
  if type(object) ~= "table" then options.argument(what .. ": the object", options.table, object) end
  return getmetatable(object)
end

---What a shape says, which is kept in it once it has been asked for.
---@param shape any
---@return string[] keys
---@return table<string, boolean> nulls whether each of them is
local function layout_of(shape)
  if type(shape) ~= "table" then return NO_KEYS, NO_KEYS end
  local known = rawget(shape, NO_KEYS)
  if not known then
    local keys, nulls = native.keys_of(shape)
    if not keys then return NO_KEYS, NO_KEYS end
    for _, name in ipairs(keys) do
      nulls[name] = nulls[name] or false
    end
    known = { keys = keys, nulls = nulls }
    shape[NO_KEYS] = known
  end
  return known.keys, known.nulls
end

---@param shape any
---@param key any
---@return boolean
local function has_null(shape, key)
  local base = type(shape) == "table" and rawget(shape, 4)
  if base and shapes.is(shape) then return has_null(base, key) and not shapes.has_lost(shape, key) end
  local _, nulls = layout_of(shape)
  return nulls[key] == true
end

---Whether the field or element is null, rather than missing or anything else.
---@param object table
---@param key any
---@return boolean
function fields.is_null(object, key)
  local shape, value = metatable_of("json.is_null", object), rawget(object, key)
  return rawequal(value, codec.null) or value == nil and has_null(shape, key)
end

---The key under which a shape that `remove` made keeps the nulls of the one that it began with. Listing its own anew
---for each field that goes would cost far more than the rest.
local FORMER_NULLS = {}

---@param shape eddy.Shape
---@param key any
---@return eddy.Shape
local function without_null(shape, key)
  if shape[4] or #shape[1] > WIDE_LAYOUT_BYTES then
    return has_null(shape, key) and shapes.reduce(shape, key) or shape
  end
  local nulls = rawget(shape, FORMER_NULLS) or select(2, layout_of(shape))
  return nulls[key] and rawset(native.shape_without(shape, key), FORMER_NULLS, nulls) or shape
end

---Removes a field, also a null one, which assigning nil cannot. From an array it removes an element, and the later
---ones move down.
---@param object table
---@param key any
---@return any value what it held
function fields.remove(object, key)
  local shape = metatable_of("json.remove", object)
  local value = rawget(object, options.argument("json.remove: the key", options.any, key))
  if value ~= nil and shape == codec.array and type(key) == "number" and key % 1 == 0 then
    if key >= 1 and key <= #object then return table.remove(object, key) end
  end
  if value ~= nil then rawset(object, key, nil) end
  if type(shape) == "table" and shapes.is(shape) then
    local reduced = without_null(shape, key)
    setmetatable(object, reduced)
    if shape[7] and reduced ~= shape then shapes.add_spellings(object, shape[7]) end
  end
  return value
end

---@param one any
---@param other any
---@return boolean
local function precedes(one, other) return tostring(one) < tostring(other) end

---The keys in the order that they are written in, with those of null fields, which `pairs` does not give.
---@param object table
---@return any[]
function fields.keys(object)
  local laid_out, nulls = layout_of(metatable_of("json.keys", object))
  local keys, count, added = setmetatable(new_table(#laid_out, 0), codec.array), 0, nil
  for index = 1, #laid_out do
    local key = laid_out[index]
    if nulls[key] or rawget(object, key) ~= nil then
      keys[count + 1], count = key, count + 1
    end
  end
  for key in next_entry, object do
    if nulls[key] == nil then
      added = added or {}
      added[#added + 1] = key
    end
  end
  if not added then return keys end
  table.sort(added, not options.list(object) and precedes or nil)
  return table.move(added, 1, #added, count + 1, keys)
end

return fields
