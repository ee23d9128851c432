-- `stop`, `kill`, `alive`, `join` and `watch` for an actor by key that another process owns. They go through its door
-- in order with the messages. A wait for its end is an ask, which is renewed so that the owner's death shows too.
local asks = require "eddy.actor.asks"
local birth = require "eddy.actor.activation"
local cell = require "eddy.runtime.cell"
local clock = require "eddy.runtime.clock"
local courier = require "eddy.cluster.courier"
local duration = require "eddy.base.duration"
local fiber = require "eddy.runtime.fiber"
local future = require "eddy.runtime.future"
local life = require "eddy.actor.life"
local lifecycle = require "eddy.runtime.lifecycle"
local methods = require "eddy.actor.methods"
local refs = require "eddy.actor.ref"
local settings = require "eddy.cluster.settings"
local turns = require "eddy.actor.turn"

local REMIND_MS, ALIVE_TIMEOUT_MS = math.min(settings.lease_ms / 4, 60000), 5000

local signals = {
  ---The methods as they are within one process.
  ---@type table<string, function>
  here = {},
}

---Until it is settled or closed, it keeps a lookout at the actor. It does not keep this process alive.
---@param ref eddy.Ref
---@param ask eddy.Ask is answered with the reason for the end
---@param is_wanted? fun(): boolean
local function look_out(ref, ask, is_wanted)
  local ticket = courier.signal(ref, "watch", ask)
  local function remind()
    if lifecycle.reached.stop then return end
    local is_over = is_wanted and not is_wanted() or ask.done
    courier.signal(ref, is_over and "unwatch" or "remind", nil, ticket)
    if not is_over then clock.alarm(REMIND_MS, remind, nil, true) end
  end
  clock.alarm(REMIND_MS, remind, nil, true)
end

---The asks of this cell's watches, by target and watcher.
---@type table<eddy.Ref, table<eddy.Ref, eddy.Ask>>
local watches = {}

---@param ref eddy.Ref
---@param watcher eddy.Ref
---@return boolean # whether it was watching
local function end_watch(ref, watcher)
  local watchers = watches[ref]
  if not (watchers and watchers[watcher]) then return false end
  watchers[watcher] = nil
  if not next(watchers) then watches[ref] = nil end
  return true
end

local notify = life.signal("notify from abroad", require("eddy.actor.send").notify)

---@type table<string, function>
local abroad = {}

function abroad.stop(ref) courier.signal(ref, "stop") end

function abroad.kill(ref) courier.signal(ref, "kill") end

function abroad.alive(ref)
  fiber.prepare "alive"
  local ask = asks.new("alive", ref, ALIVE_TIMEOUT_MS)
  courier.signal(ref, "alive", ask)
  return asks.await(ask)
end

function abroad.join(ref, timeout)
  fiber.prepare "join"
  local ask = asks.new("join", ref, timeout ~= nil and duration.check(timeout, "join"))
  look_out(ref, ask)
  cell.load.service = cell.load.service + 1
  local ok, err = pcall(asks.await, ask)
  cell.load.service = cell.load.service - 1
  if not ok then error(err) end
end

function abroad.watch(ref)
  local watcher = turns.actor()
  if not watcher then return signals.here.watch(ref) end
  watches[ref] = watches[ref] or {}
  if watches[ref][watcher] then return end
  local ask = asks.new("watch", ref, false)
  ask.future, watches[ref][watcher] = future.pending(), ask
  local function is_current() return watches[ref] ~= nil and watches[ref][watcher] == ask end
  future.watch(ask.future, function(answer)
    if is_current() and end_watch(ref, watcher) then notify(watcher, ref, (select(2, future.outcome(answer)))) end
  end)
  look_out(ref, ask, function()
    if is_current() and not birth.is_alive(watcher) then end_watch(ref, watcher) end
    return is_current()
  end)
end

---@param name string
---@param method function takes a ref, or what stands for one
---@return function
local function reaching(name, method)
  return function(self, ...)
    local ref = fiber.current and refs.of(self)
    -- An actor that ends itself during a handover means this life, not the next owner's.
    if ref and courier.partition_abroad(ref) and not rawequal(ref, turns.actor()) then return abroad[name](ref, ...) end
    return method(self, ...)
  end
end

---Calling it again does nothing.
function signals.install()
  if signals.here.stop then return end
  for _, class in ipairs { methods.varied, refs.methods } do
    for name in pairs(abroad) do
      signals.here[name], class[name] = refs.methods[name], reaching(name, class[name])
    end
    local unwatch = class.unwatch
    function class.unwatch(self)
      unwatch(self)
      end_watch(refs.of(self) --[[@as eddy.Ref]], turns.actor() --[[@as eddy.Ref]])
    end
  end
end

return signals
