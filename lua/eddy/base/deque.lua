-- A first-in, first-out queue on a ring that grows as needed and shrinks once it has emptied.
local band = require("bit").band

local FIRST_SIZE, KEPT_SIZE = 4, 1024

---@class eddy.Deque
---@field count integer
---@field private items any[]
---@field private head integer
---@field private mask integer
local Deque = {}
Deque.__index = Deque

---@return eddy.Deque
function Deque.new() return setmetatable({ items = {}, head = 0, count = 0, mask = FIRST_SIZE - 1 }, Deque) end

---@private
function Deque:grow()
  local size = self.mask + 1
  local items = require "table.new"(2 * size, 0)
  for offset = 0, size - 1 do
    items[offset + 1] = self.items[band(self.head + offset, self.mask) + 1]
  end
  self.items, self.head, self.mask = items, 0, 2 * size - 1
end

---@param item any
function Deque:push(item)
  local count = self.count
  if count > self.mask then self:grow() end
  self.items[band(self.head + count, self.mask) + 1] = item
  self.count = count + 1
end

---@return any # nil if it is empty
function Deque:pop()
  local count = self.count
  if count == 0 then return nil end
  local items, index = self.items, self.head + 1
  local item = items[index]
  items[index] = false
  self.head, self.count = band(index, self.mask), count - 1
  if count == 1 and self.mask >= KEPT_SIZE then
    self.items, self.head, self.mask = {}, 0, FIRST_SIZE - 1
  end
  return item
end

---@return any # what `pop` would give
function Deque:peek()
  if self.count > 0 then return self.items[self.head + 1] end
end

---The deque must not change meanwhile.
---@return fun(): integer?, any # each item from the first on, with its place from 1
function Deque:each()
  local place = 0
  return function()
    if place == self.count then return nil end
    place = place + 1
    return place, self.items[band(self.head + place - 1, self.mask) + 1]
  end
end

return Deque
