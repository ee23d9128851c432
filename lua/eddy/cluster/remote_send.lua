-- Sends this cell's messages for actors by key to whichever process owns the key's partition by then.
--
-- While a partition's route is busy, later messages queue behind it, even if the partition has moved to this process.
-- An event's message to a durable actor always takes the route, so that it is sent again if the partition is lost.
local Route = require "eddy.cluster.route"
local clock = require "eddy.runtime.clock"
local ownership = require "eddy.cluster.ownership"
local routing = require "eddy.actor.routing"
local store = require "eddy.store.state"
local wait = require "eddy.runtime.wait"

local MOST_QUEUED_BYTES, ROOM_TIMEOUT_MS, HANDOVER_PAUSE_MS = 4 * 1024 * 1024, 30000, 10

local remote_send = {}

---@type table<integer, eddy.ClusterRoute>
local routes = {}
for _, number in ipairs(store.all_partitions()) do
  routes[number] = Route.new(number)
end

---@type table<eddy.Ref, integer>
local partitions = setmetatable({}, { __mode = "k" })

---@param ref eddy.Ref
---@return integer|false # false unless it is a user's actor by key
function remote_send.partition_of(ref)
  if partitions[ref] then return partitions[ref] end
  local is_routed, key = routing.key_of(ref)
  if is_routed then partitions[ref] = store.partition_of(key) end
  return is_routed and partitions[ref]
end

---Queues a message or a signal behind what this cell has sent to the actor. It never waits.
---@param ref eddy.Ref a user's actor by key
---@param sender? eddy.Ref
---@param ask? eddy.Ask
---@param count integer|string
---@return integer ticket the ask's
function remote_send.enqueue(ref, sender, ask, count, a, b, c, d)
  local fields = { ref, sender, false, ask and routing.export_ask(ask), count, a, b, c, d }
  return routes[remote_send.partition_of(ref)]:add(fields, ask)
end

---@param ref eddy.Ref
---@return boolean
function remote_send.is_remote(ref)
  local number = remote_send.partition_of(ref)
  return number and (routes[number].is_busy or not ownership.is_open(number))
end

---A stored timer moves with its partition. One that comes due during a move is sent by the process that opens it next.
---@param ask eddy.Ask
---@param number integer
---@return boolean has_left
local function await_handover(ask, number)
  while not ownership.is_open(number) and not select(2, routing.timer_of(ask)) do
    wait.sleep(HANDOVER_PAUSE_MS, "a handover")
  end
  return select(2, routing.timer_of(ask)) == true
end

---@param ref eddy.Ref
---@param sender? eddy.Ref
---@param ask? eddy.Ask
---@param ... any the count and the values
---@return boolean is_taken
function remote_send.send(ref, sender, ask, ...)
  local number = remote_send.partition_of(ref)
  if not (number and (Route.is_repeatable(ask) or remote_send.is_remote(ref))) then return false end
  if ask and routing.timer_of(ask) == number then return await_handover(ask, number) end
  while routes[number].bytes >= MOST_QUEUED_BYTES do
    routes[number].room:wait("a send to another process", ROOM_TIMEOUT_MS, clock.timeout)
  end
  remote_send.enqueue(ref, sender, ask, ...)
  return true
end

return remote_send
