-- Sends this cell's messages for actors by key to whichever process owns the key's partition by then.
--
--   a batch = the sender's link, then for each message its serial and { to, sender, ticket, terms, count, values... }
--
-- A signal, such as a stop, has its name in place of the count.
--
-- One batch for each partition is in flight at a time, and is sent again until an owner has queued it. Meanwhile later
-- messages queue behind it, even if the partition has moved to this process.
local Deque = require "eddy.base.deque"
local Link = require "eddy.connectors.nats.link"
local asks = require "eddy.actor.asks"
local clock = require "eddy.runtime.clock"
local errors = require "eddy.base.errors"
local lifecycle = require "eddy.runtime.lifecycle"
local message = require "eddy.value.message"
local new_buffer = require("string.buffer").new
local ownership = require "eddy.cluster.ownership"
local packing = require "eddy.cluster.packing"
local retry = require "eddy.runtime.retry"
local routing = require "eddy.actor.routing"
local settings = require "eddy.cluster.settings"
local store = require "eddy.store.state"
local wait = require "eddy.runtime.wait"
local work = require("eddy.runtime.service").work

local MOST_QUEUED_BYTES, ROOM_TIMEOUT_MS, FIRST_PAUSE_MS, LONGEST_PAUSE_MS = 4 * 1024 * 1024, 30000, 10, 200
-- How long a process that is ending still tries, since the owner may be ending too.
local FINAL_TRIES_MS = 2000

local remote_send = {}

---@alias eddy.OutgoingMessage { serial: integer, packed: string, ask?: eddy.Ask }

---The partitions that have messages in flight.
---@type table<integer, { queue: eddy.Deque, bytes: integer }>
local routes = {}
local room, last_serial = wait.signal(), 0
---@type table<integer, eddy.Ask>
local awaited = setmetatable({}, { __mode = "v" })
local is_listening = false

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

---@param body string { ticket, count or false, values... }
local function take_answer(body)
  local answer = message.from_string(body)
  local ask = awaited[answer[1]]
  awaited[answer[1]] = nil
  if not ask then return end
  if not answer[2] then return asks.fail(ask, answer[3]) end
  asks.answer(ask, unpack(answer, 2, 6))
end

---@param outgoing eddy.OutgoingMessage
---@param reason "expired"|"stopped"
local function give_up(outgoing, reason)
  local to, sender, _, _, count, a, b, c, d = unpack(message.from_string(outgoing.packed), 1, 9)
  if type(count) ~= "string" then routing.dead_letter(reason, to, sender, outgoing.ask, count, a, b, c, d) end
end

---@param number integer
---@param batch table<integer, eddy.OutgoingMessage|false> the asks that have timed out become false
---@return string? cause
local function try(number, batch)
  local link = Link.to(settings.url)
  local body, cause = new_buffer():encode(link.id), link:connect()
  local empty_size = #body
  for index, outgoing in ipairs(batch) do
    if outgoing and outgoing.ask and asks.has_lapsed(outgoing.ask) then
      batch[index] = false
      give_up(outgoing, "expired")
    elseif outgoing then
      body:encode(outgoing.serial):put(outgoing.packed)
    end
  end
  if #body == empty_size then return nil end
  if cause then return cause end
  is_listening = is_listening or link:subscribe(settings.answers_prefix .. link.id, take_answer) ~= nil
  return link:exchange { { subject = settings.actors_prefix .. number, body = body:tostring() } }
end

---@param number integer
---@param batch table<integer, eddy.OutgoingMessage|false>
local function deliver(number, batch)
  local deadline = math.huge
  local cause = retry.loop(function() return try(number, batch) end, function(_, failures)
    if lifecycle.reached.stop then deadline = math.min(deadline, clock.real() + FINAL_TRIES_MS) end
    if lifecycle.reached.release or clock.real() > deadline then return false end
    wait.sleep(clock.backoff(FIRST_PAUSE_MS, failures, LONGEST_PAUSE_MS), "a retry")
  end)
  for _, outgoing in ipairs(cause and batch or {}) do
    if outgoing then give_up(outgoing, "stopped") end
  end
end

---@param number integer
local function deliver_all(number)
  local route = routes[number]
  while route.queue.count > 0 do
    local batch, bytes = packing.take_batch(route.queue), 0
    for _, outgoing in ipairs(batch) do
      bytes = bytes + #outgoing.packed
    end
    local ok, err = xpcall(deliver, errors.capture, number, batch)
    if not ok then lifecycle.abort("the cluster cannot be used", errors.capture(err)) end
    route.bytes = route.bytes - bytes
    room:notify()
  end
  routes[number] = nil
end

---Queues a message or a signal behind what this cell has sent to the actor. It never waits.
---@param ref eddy.Ref a user's actor by key
---@param sender? eddy.Ref
---@param ask? eddy.Ask
---@param count integer|string
---@return integer serial which is also the ask's ticket
function remote_send.enqueue(ref, sender, ask, count, a, b, c, d)
  last_serial = last_serial + 1
  local number, serial = remote_send.partition_of(ref), last_serial
  local packed = packing.pack { ref, sender, ask and serial, ask and routing.export_ask(ask), count, a, b, c, d }
  awaited[serial] = ask
  if not routes[number] then
    routes[number] = { queue = Deque.new(), bytes = 0 }
    work(deliver_all, number)
  end
  routes[number].queue:push { serial = serial, packed = packed, ask = ask }
  routes[number].bytes = routes[number].bytes + #packed
  return serial
end

---@param ref eddy.Ref
---@return boolean
function remote_send.is_remote(ref)
  local number = remote_send.partition_of(ref)
  return number and (routes[number] ~= nil or not ownership.is_open(number))
end

---A stored timer moves with its partition. One that comes due during a move is sent by the process that opens it next.
---@param ask eddy.Ask
---@param number integer
---@return boolean has_left
local function await_handover(ask, number)
  while not ownership.is_open(number) and not select(2, routing.timer_of(ask)) do
    wait.sleep(FIRST_PAUSE_MS, "a handover")
  end
  return select(2, routing.timer_of(ask)) == true
end

---@param ref eddy.Ref
---@param sender? eddy.Ref
---@param ask? eddy.Ask
---@param ... any the count and the values
---@return boolean is_taken
function remote_send.send(ref, sender, ask, ...)
  if not remote_send.is_remote(ref) then return false end
  local number = partitions[ref]
  if ask and routing.timer_of(ask) == number then return await_handover(ask, number) end
  while routes[number] and routes[number].bytes >= MOST_QUEUED_BYTES do
    room:wait("a send to another process", ROOM_TIMEOUT_MS, clock.timeout)
  end
  remote_send.enqueue(ref, sender, ask, ...)
  return true
end

return remote_send
