-- The values of a message, held as `count, a, b, c, d` so that the usual few need no table. Past four, `d` is the list
-- of the fourth and the rest.
local ffi = require "ffi"
local message = require "eddy.value.message"
local refs = require "eddy.actor.ref"

local type, select, istype, Ref = type, select, ffi.istype, refs.type
local copy_message = message.copy

local values = {}

---@param ... any
---@return integer count, any a, any b, any c, any d
function values.of(...)
  local count = select("#", ...)
  local a, b, c, d = ...
  if count > 4 then d = { select(4, ...) } end
  return count, a, b, c, d
end

---@param count integer
---@return any ...
function values.spread(count, a, b, c, d)
  if count == 1 then return a end
  if count == 2 then return a, b end
  if count == 3 then return a, b, c end
  if count == 4 then return a, b, c, d end
  if count > 4 then return a, b, c, unpack(d, 1, count - 3) end
end

---@generic T
---@param value T
---@return T
local function copy(value)
  local kind = type(value)
  if kind == "string" or kind == "number" or kind == "nil" or kind == "boolean" then return value end
  return kind == "cdata" and istype(Ref, value) and value or copy_message(value)
end
values.copy = copy

---Copies `d`. A list is copied item by item, so that an error names the path that the user wrote.
---@param count integer
---@return any
local function copy_rest(count, d)
  if count <= 4 then return copy(d) end
  local rest = {}
  for index = 1, count - 3 do
    rest[index] = copy(d[index])
  end
  return rest
end
values.copy_rest = copy_rest

---Copies the values into one value. A single scalar needs no table.
---@param count integer
---@return any
function values.keep(count, a, b, c, d)
  if count == 0 then return false end
  if count == 1 and a and type(a) ~= "table" then return copy(a) end
  if count <= 2 then return { count, copy(a), copy(b) } end
  return { count, copy(a), copy(b), copy(c), copy_rest(count, d) }
end

---@param kept any from `keep`
---@return integer count, any a, any b, any c, any d copies
function values.restore(kept)
  if type(kept) ~= "table" then return kept and 1 or 0, kept, nil, nil, nil end
  return kept[1], copy(kept[2]), copy(kept[3]), copy(kept[4]), copy(kept[5])
end

return values
