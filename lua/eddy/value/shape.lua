-- Makes shapes, the metatables of decoded objects (host/value/shapes.h).

---@class eddy.Shape
---@field [1] string|false the layout, which a reduced one gets only when the host first needs it
---@field [2] lightuserdata tells it from any metatable of the user's
---@field [3] string[]|false the keys of its layout, if it recurs, and at 0 its template
---@field [4]? eddy.Shape the base of a *reduced* one, which is that without some keys
---@field [5]? table<string|1, integer> those keys, numbered as they went, and at 1 the last number. Later ones share it
---@field [6]? integer how many of them this one lacks
---@field [7]? table its spellings

local shape = {
  ---Whether any object of this cell has had spellings.
  has_spellings = false,
}

---@type lightuserdata|table until the host has made a shape, a value that no metatable has
local known_mark = {}

---@param layout string
---@param mark lightuserdata
---@return eddy.Shape
function shape.new(layout, mark)
  known_mark = mark
  return { layout, mark, false }
end

---Gives a decoded object a shape of its own, with these spellings.
---@param object table
---@param spellings table
function shape.add_spellings(object, spellings)
  local from = getmetatable(object)
  shape.has_spellings = true
  setmetatable(object, { from[1], from[2], from[3], from[4], from[5], from[6], spellings })
end

---@param object table
---@param name any
---@param number number what it has under that name
---@return string? # how that was spelled, if it has more digits than a double is sure to hold
function shape.long_spelling(object, name, number)
  local metatable = getmetatable(object)
  local spellings = type(metatable) == "table" and shape.is(metatable) and metatable[7]
  local text = spellings and spellings[name]
  if type(text) ~= "string" or tonumber(text) ~= number then return nil end
  return #text:match("^[^eE]*"):gsub("%D", "") > 15 and text or nil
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
  return { false, from[2], false, from[4] or from, lost, losses + 1 }
end

---@param reduced eddy.Shape
---@param key any
---@return boolean
function shape.has_lost(reduced, key) return (reduced[5][key] or math.huge) <= reduced[6] end

---@param metatable table
---@return boolean
function shape.is(metatable) return rawequal(rawget(metatable, 2), known_mark) end

return shape
