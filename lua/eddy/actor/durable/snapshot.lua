-- A durable actor's `self` as bytes, from which it comes back as it was.
--
-- Packing writes a table once for each place that holds it, and leaves its *class* behind. If any is held twice or has
-- one, the tables are stored *apart* instead, each without those that it holds, and then their links and classes.
local codec = require "eddy.value.codec"
local message = require "eddy.value.message"

local metatable_of = debug.getmetatable
local lent = require("string.buffer").new()

---The number of the table that holds it, its key and its value. A table among those two is a list of its number.
---@alias eddy.TableLink [integer, any, any]

---By the `__stored_as` of its metatable, the module whose `restore` gives a table its class again.
local RESTORERS = { reply = "eddy.http.client", varied = "eddy.actor.methods" }

local snapshot = {}

---@param value table
---@return string?
local function class_of(value) return metatable_of(value) and rawget(metatable_of(value), "__stored_as") end

---@param value any
---@return boolean
local function is_data_table(value)
  return type(value) == "table" and not (metatable_of(value) and not class_of(value) and codec.opaque_kind(value))
end

---@param root table
---@return table[] tables the root's is first
---@return eddy.TableLink[] links
---@return table<integer, string> classes
local function take_apart(root)
  local originals, numbers, tables, links, classes = { root }, { [root] = 1 }, {}, {}, {}
  ---@param value any
  local function refer_to(value)
    if not is_data_table(value) then return value end
    if not numbers[value] then
      numbers[value], originals[#originals + 1] = #originals + 1, value
    end
    return { numbers[value] }
  end
  for number, original in ipairs(originals) do
    local rest = {}
    for key, value in pairs(original) do
      if is_data_table(key) or is_data_table(value) then
        links[#links + 1] = { number, refer_to(key), refer_to(value) }
      else
        rest[key] = value
      end
    end
    classes[number] = class_of(original)
    tables[number] = classes[number] and rest or setmetatable(rest, metatable_of(original))
  end
  return tables, links, classes
end

---Raises, with the path, if it holds what cannot be stored.
---@param state table
---@return string
function snapshot.take(state)
  local packed, fault_or_lossy, trail = codec.native.pack_state(state)
  if not packed then codec.refuse("a durable actor's self cannot be stored: %s %s", fault_or_lossy, trail) end
  if not fault_or_lossy then return packed end
  local tables, links, classes = take_apart(state)
  return message.to_string(tables) .. message.to_string(links) .. (next(classes) and message.to_string(classes) or "")
end

---@param packed string
---@return table
function snapshot.open(packed)
  local tables = message.unpack(lent:set(packed))
  if #lent == 0 then return tables end
  ---@param value any
  local function follow(value) return is_data_table(value) and tables[value[1]] or value end
  for _, link in ipairs(message.unpack(lent)) do
    tables[link[1]][follow(link[2])] = follow(link[3])
  end
  for number, class in pairs(#lent > 0 and message.unpack(lent) or {}) do
    require(RESTORERS[class]).restore(tables[number])
  end
  return tables[1]
end

return snapshot
