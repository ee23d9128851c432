-- The partitions of one durable behaviour that this cell has open. On the main cell it also holds the behaviour's
-- space: it has each cell start the stored timers that belong there, and has every cell close a partition that leaves.
local Outage = require "eddy.runtime.outage"
local WriteBuffer = require "eddy.actor.durable.write_buffer"
local activation = require "eddy.actor.activation"
local cell = require "eddy.runtime.cell"
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local flow = require "eddy.flow"
local future = require "eddy.runtime.future"
local life = require "eddy.actor.life"
local lifecycle = require "eddy.runtime.lifecycle"
local mail = require "eddy.runtime.mail"
local receipts = require "eddy.actor.durable.receipts"
local registry = require "eddy.actor.registry"
local scope = require "eddy.runtime.scope"
local settlements = require "eddy.actor.durable.settlements"
local store = require "eddy.store.state"
local timers = require "eddy.actor.durable.timers"
local watchdog = require "eddy.runtime.watchdog"

-- The rows of a partition are all in memory while it loads.
local LOADED_AT_ONCE = 8

---@class eddy.ActorStore: eddy.StateHolder
---@field private behaviour eddy.Behaviour
---@field private buffers table<integer, eddy.Future> by partition
---@field private is_owned table<integer, boolean> by partition, on the main cell
---@field private is_managed boolean
local ActorStore = {}
ActorStore.__index = ActorStore

---@type table<eddy.Behaviour, eddy.ActorStore>
local stores = {}

---@param behaviour eddy.Behaviour
---@return eddy.ActorStore
function ActorStore.of(behaviour)
  stores[behaviour] = stores[behaviour]
    or setmetatable(
      { space = behaviour.what, behaviour = behaviour, buffers = {}, is_owned = {}, is_managed = false },
      ActorStore
    )
  return stores[behaviour]
end

---@private
---@param err eddy.Error
function ActorStore:give_up(err) lifecycle.abort(self.space .. ": its state cannot be kept", err) end

---Ends a partition's actors and timers. All that they have replied to is in the store.
---@private
---@param number integer
---@param buffer eddy.WriteBuffer
function ActorStore:clear(number, buffer)
  self.buffers[number] = nil
  timers.forget_all(buffer)
  for slot, extras in pairs(registry.extras) do
    if extras.durable and extras.durable.buffer == buffer then life.kill(registry.refs[slot]) end
  end
end

---@package
---@param number integer
---@return eddy.WriteBuffer
---@return table<integer, boolean> homes the cells that its timers belong on
function ActorStore:open(number)
  local buffer
  buffer = WriteBuffer.new(store.open(self.space, number), number, function(err)
    self:clear(number, buffer)
    if not store.is_refusal(err) then self:give_up(err) end
  end)
  scope.on_end(function() self:close { number } end)
  settlements.follow()
  receipts.load(buffer)
  local homes, stored = {}, buffer.partition:list(timers.FIRST_KEY, timers.LAST_KEY)
  local is_spread = activation.scheduler_of(self.behaviour)
  for key in pairs(stored) do
    local home = is_spread and activation.cell_of(self.behaviour, timers.owner_key(key)) or 0
    homes[home], stored[key] = true, home == cell.id and stored[key] or nil
    watchdog.note_progress()
  end
  timers.restore(buffer, stored)
  return buffer, homes
end

---Loading may take long, and no ask is to time out for it, so it counts as an outage of the store.
---@param self eddy.ActorStore
---@param number integer
---@return eddy.WriteBuffer
---@return table<integer, boolean> homes
local function recover(self, number)
  local outage = Outage.new(self.space, { is_own = true, slow_ms = 0 })
  return unpack(outage:retry(function() return nil, { self:open(number) } end, "release"))
end

---Waits, in any handler, until it is open here.
---@param number integer
---@return eddy.WriteBuffer
---@return table<integer, boolean> homes as `open` gave them
function ActorStore:buffer(number)
  local opening = self.buffers[number]
  if not opening then
    opening = future.task(recover, self, number)
    self.buffers[number] = opening
    future.watch(opening, function()
      if not future.outcome(opening) then self.buffers[number] = nil end
    end)
  end
  return opening:await()
end

---@package
---@param numbers integer[]
function ActorStore:close(numbers)
  flow.map(numbers, function(number)
    self.is_owned[number] = nil
    if not self.buffers[number] then return end
    local buffer = self:buffer(number)
    self:clear(number, buffer)
    buffer:close(store.refusal(self.space .. ": the key has moved to another process"))
  end)
end

local open_on = mail.procedure(
  "eddy.actor.durable.actor_store#open",
  "a recovery",
  function(title, number) ActorStore.of(declarations.find("behaviour", title)):buffer(number) end
)

local close_on = mail.procedure("eddy.actor.durable.actor_store#close", "a handover", function(title, numbers)
  local actor_store = stores[declarations.find("behaviour", title) or false]
  if actor_store then actor_store:close(numbers) end
end)

function ActorStore:take_up(numbers)
  for _, number in ipairs(numbers) do
    self.is_owned[number] = true
  end
  flow.map(numbers, function(number)
    if not self.is_owned[number] then return end
    for home in pairs(select(2, self:buffer(number))) do
      if home ~= cell.id then open_on(home, self.behaviour.title, number) end
    end
  end, LOADED_AT_ONCE)
end

function ActorStore:drop(numbers)
  self:close(numbers)
  flow.map(cell.others(), function(id) close_on(id, self.behaviour.title, numbers) end)
end

---On the main cell. Calling it again does nothing.
function ActorStore:launch()
  if self.is_managed then return end
  self.is_managed = true
  settlements.follow()
  fiber.spawn(function()
    local ok, err = xpcall(store.manage, errors.capture, self)
    if not ok then self:give_up(errors.capture(err)) end
  end)
end

return ActorStore
