-- The partitions of one durable behaviour that this cell has open. The main cell's shelf is also the holder of the
-- behaviour's space: it has the cells that stored timers belong on start them, and has every cell let a partition go.
local Drawer = require "eddy.actor.durable.write_buffer"
local birth = require "eddy.actor.birth"
local cell = require "eddy.runtime.cell"
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local flow = require "eddy.flow"
local future = require "eddy.runtime.future"
local life = require "eddy.actor.life"
local lifecycle = require "eddy.runtime.lifecycle"
local mail = require "eddy.runtime.mail"
local room = require "eddy.actor.registry"
local scope = require "eddy.runtime.scope"
local store = require "eddy.store.state"
local timers = require "eddy.actor.durable.timers"

---@class eddy.Shelf: eddy.StateHolder
---@field private behaviour eddy.Behaviour
---@field private drawers table<integer, eddy.Future> by partition
---@field private is_managed boolean
local Shelf = {}
Shelf.__index = Shelf

---@type table<eddy.Behaviour, eddy.Shelf>
local shelves = {}

---@param behaviour eddy.Behaviour
---@return eddy.Shelf
function Shelf.of(behaviour)
  shelves[behaviour] = shelves[behaviour]
    or setmetatable({ space = behaviour.what, behaviour = behaviour, drawers = {}, is_managed = false }, Shelf)
  return shelves[behaviour]
end

---@private
---@param err eddy.Error
function Shelf:give_up(err) lifecycle.abort(self.space .. ": its state cannot be kept", err) end

---Ends the drawer's actors and timers. What they were is in the store, or was never promised.
---@private
---@param number integer
---@param drawer eddy.Drawer
function Shelf:clear(number, drawer)
  self.drawers[number] = nil
  timers.forget(drawer)
  for seat, extras in pairs(room.extras) do
    if extras.saved and extras.saved.drawer == drawer then life.kill(room.refs[seat]) end
  end
end

---@private
---@param number integer
---@return eddy.Drawer
---@return table<integer, boolean> homes the cells that its timers belong on
function Shelf:open(number)
  local drawer, homes, own
  drawer = Drawer.new(store.open(self.space, number), function(err)
    self:clear(number, drawer)
    if not store.is_refusal(err) then self:give_up(err) end
  end)
  scope.on_end(function() self:close { number } end)
  homes, own = {}, {}
  for key, packed in pairs(drawer.partition:list(timers.FIRST_KEY, timers.LAST_KEY)) do
    local home = birth.home_of(self.behaviour, timers.owner_key(key))
    homes[home], own[key] = true, home == cell.id and packed or nil
  end
  timers.restore(drawer, own)
  return drawer, homes
end

---Waits, in any handler, until it is open here.
---@param number integer
---@return eddy.Drawer
---@return table<integer, boolean> homes as `open` gave them
function Shelf:drawer(number)
  local opening = self.drawers[number]
  if not opening then
    opening = future.task(self.open, self, number)
    self.drawers[number] = opening
    future.watch(opening, function()
      if not future.outcome(opening) then self.drawers[number] = nil end
    end)
  end
  return opening:await()
end

---@package
---@param numbers integer[]
function Shelf:close(numbers)
  flow.map(numbers, function(number)
    if not self.drawers[number] then return end
    local drawer = self:drawer(number)
    self:clear(number, drawer)
    drawer:close(store.refusal(self.space .. ": the key has moved to another process"))
  end)
end

local open_on = mail.procedure(
  "eddy.actor.durable.actor_store#open",
  "a recovery",
  function(title, number) Shelf.of(declarations.find("behaviour", title)):drawer(number) end
)

local close_on = mail.procedure("eddy.actor.durable.actor_store#close", "a handover", function(title, numbers)
  local shelf = shelves[declarations.find("behaviour", title) or false]
  if shelf then shelf:close(numbers) end
end)

function Shelf:take_up(numbers)
  flow.map(numbers, function(number)
    for home in pairs(select(2, self:drawer(number))) do
      if home ~= cell.id then open_on(home, self.behaviour.title, number) end
    end
  end)
end

function Shelf:drop(numbers)
  self:close(numbers)
  flow.map(cell.others(), function(id) close_on(id, self.behaviour.title, numbers) end)
end

---On the main cell. Calling it again does nothing.
function Shelf:launch()
  if self.is_managed then return end
  self.is_managed = true
  fiber.spawn(function()
    local ok, err = xpcall(store.manage, errors.capture, self)
    if not ok then self:give_up(errors.capture(err)) end
  end)
end

return Shelf
