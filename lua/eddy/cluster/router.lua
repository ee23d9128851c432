-- The router for actors by key (eddy.actor.router). `stop`, `kill`, `alive`, `join` and `watch` reach the owner as
-- signals, in order with the messages. A wait for an actor's end is an ask, which is renewed so that the death of the
-- owner shows too.
local Keepalive = require "eddy.runtime.keepalive"
local Link = require "eddy.connectors.nats.link"
local asks = require "eddy.actor.asks"
local clock = require "eddy.runtime.clock"
local fiber = require "eddy.runtime.fiber"
local future = require "eddy.runtime.future"
local lifecycle = require "eddy.runtime.lifecycle"
local remote_send = require "eddy.cluster.remote_send"
local routing = require "eddy.actor.routing"
local settings = require "eddy.cluster.settings"
local work = require("eddy.runtime.service").work

local RENEWAL_MS, ALIVE_TIMEOUT_MS = math.min(settings.lease_ms / 4, 60000), 5000

local router = { send = remote_send.send, is_remote = remote_send.is_remote }
local enqueue, joins = remote_send.enqueue, Keepalive.new "service"

---Has the owner watch the actor until the ask is done or no longer wanted. That does not keep this process alive.
---@param ref eddy.Ref
---@param ask eddy.Ask is answered with the reason for the end
---@param is_wanted? fun(): boolean
local function watch_remotely(ref, ask, is_wanted)
  local ticket = enqueue(ref, nil, ask, "watch")
  local function renew()
    if lifecycle.reached.stop then return end
    local is_over = is_wanted and not is_wanted() or ask.done
    enqueue(ref, nil, nil, is_over and "unwatch" or "remind", ticket)
    if not is_over then clock.alarm(RENEWAL_MS, renew, nil, true) end
  end
  clock.alarm(RENEWAL_MS, renew, nil, true)
end

---The outcomes of this cell's watches, by target and watcher.
---@type table<eddy.Ref, table<eddy.Ref, eddy.Future>>
local watches = {}

function router.stop(ref) enqueue(ref, nil, nil, "stop") end

function router.kill(ref) enqueue(ref, nil, nil, "kill") end

function router.alive(ref)
  fiber.prepare "alive"
  local ask = asks.new("alive", ref, ALIVE_TIMEOUT_MS)
  enqueue(ref, nil, ask, "alive")
  return asks.await(ask)
end

function router.join(ref, timeout_ms)
  fiber.prepare "join"
  local ask = asks.new("join", ref, timeout_ms)
  watch_remotely(ref, ask)
  joins:add(1)
  local ok, err = pcall(asks.await, ask)
  joins:add(-1)
  if not ok then error(err) end
end

function router.unwatch(ref, watcher)
  if not watches[ref] then return end
  watches[ref][watcher] = nil
  if not next(watches[ref]) then watches[ref] = nil end
end

function router.watch(ref, watcher)
  watches[ref] = watches[ref] or {}
  if watches[ref][watcher] then return end
  local ask, outcome = routing.import_ask(ref, false)
  watches[ref][watcher] = outcome
  local function is_current() return watches[ref] ~= nil and watches[ref][watcher] == outcome end
  future.watch(outcome, function()
    if not is_current() then return end
    router.unwatch(ref, watcher)
    routing.notify(watcher, ref, (select(2, future.outcome(outcome))))
  end)
  watch_remotely(ref, ask, function()
    if is_current() and not routing.is_alive(watcher) then router.unwatch(ref, watcher) end
    return is_current()
  end)
end

function router.broadcast(text)
  local link = Link.to(settings.url)
  work(function()
    if pcall(link.connect, link) then link:publish(settings.broadcasts, link.id .. " " .. text) end
  end)
end

return router
