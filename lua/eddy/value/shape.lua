-- Makes shapes, the metatables of decoded objects (host/value/shapes.h), and can list those that are alive.
--
-- One weak table of them all would grow with the dead ones, when every object has keys of its own. So they are listed
-- in small weak groups, and a group lasts only as long as one of its shapes.
local new_table = require "table.new"

local GROUP_SIZE = 64
local WEAK_VALUES = { __mode = "v" }

---@class eddy.Shape
---@field [1] string|false the layout, which a reduced one gets only when the host first needs it
---@field [2] lightuserdata tells it from any metatable of the user's
---@field [3] eddy.Shape[] its group
---@field [4]? eddy.Shape the base of a *reduced* one, which is that without some keys
---@field [5]? table<string|1, integer> those keys, numbered as they went, and at 1 the last number. Later ones share it
---@field [6]? integer how many of them this one lacks
---@field [7]? table its spellings

local shape = {
  ---How many there have ever been, without those that have spellings.
  made = 0,
  ---Whether any object has had spellings.
  has_spellings = false,
}

---@type table<eddy.Shape[], true>, eddy.Shape[]
local groups, group = setmetatable({}, { __mode = "k" }), {}

---@param made eddy.Shape
---@return eddy.Shape
local function enrol(made)
  local place = shape.made % GROUP_SIZE + 1
  shape.made = shape.made + 1
  if place == 1 then
    group = setmetatable(new_table(GROUP_SIZE, 0), WEAK_VALUES)
    groups[group] = true
  end
  group[place], made[3] = made, group
  return made
end

---@param layout string
---@param mark lightuserdata
---@return eddy.Shape
function shape.new(layout, mark) return enrol { layout, mark, group } end

---Shapes with spellings belong to one object each, so they are not listed: their group stays empty.
local UNLISTED = {}
groups[UNLISTED] = true

---Gives a decoded object a shape of its own, with these spellings.
---@param object table
---@param spellings table
function shape.add_spellings(object, spellings)
  local from = getmetatable(object)
  shape.has_spellings = true
  setmetatable(object, { from[1], from[2], UNLISTED, from[4], from[5], from[6], spellings })
end

---The same without one key, in a time that does not grow with the layout.
---@param from eddy.Shape
---@param key string
---@return eddy.Shape
function shape.reduce(from, key)
  local lost, losses = from[5] or { 0 }, from[6] or 0
  if lost[1] ~= losses then
    -- A copy of the object has lost others since.
    local own = {}
    for name, number in pairs(lost) do
      own[name] = number <= losses and number or nil
    end
    lost = own
  end
  lost[1], lost[key] = losses + 1, lost[key] or losses + 1
  return enrol { false, from[2], group, from[4] or from, lost, losses + 1 }
end

---@param reduced eddy.Shape
---@param key any
---@return boolean
function shape.has_lost(reduced, key) return (reduced[5][key] or math.huge) <= reduced[6] end

---@param metatable table
---@return boolean
function shape.is(metatable) return groups[rawget(metatable, 3)] == true end

---@param most integer
---@return eddy.Shape[]? shapes nil if there are more than `most`, or one has no layout yet
function shape.alive(most)
  local alive = {}
  for each in pairs(groups) do
    for _, member in pairs(each) do
      if not member[1] then return nil end
      alive[#alive + 1] = member
    end
    if #alive > most then return nil end
  end
  return alive
end

return shape
