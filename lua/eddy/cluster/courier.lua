-- Sends this cell's messages for actors by key to the process that owns the key's partition, whichever that is by then.
--
--   a batch = the sender's link, then for each message its serial and { to, sender, ticket, timeout, values... }
--
-- A signal, such as a stop, has its name in place of the count of values.
--
-- One batch for each partition is under way at a time, and is sent again until an owner has queued it. While any is,
-- later messages follow it, even if the partition has come here.
local Deque = require "eddy.base.deque"
local Link = require "eddy.connectors.nats.link"
local asks = require "eddy.actor.asks"
local birth = require "eddy.actor.activation"
local board = require "eddy.cluster.board"
local clock = require "eddy.runtime.clock"
local dead_letters = require "eddy.actor.dead_letters"
local errors = require "eddy.base.errors"
local lifecycle = require "eddy.runtime.lifecycle"
local message = require "eddy.value.message"
local new_buffer = require("string.buffer").new
local parcel = require "eddy.cluster.parcel"
local refs = require "eddy.actor.ref"
local settings = require "eddy.cluster.settings"
local store = require "eddy.store.state"
local wait = require "eddy.runtime.wait"
local work = require("eddy.runtime.service").work

local MOST_QUEUED_BYTES, FIRST_PAUSE_MS, LONGEST_PAUSE_MS, LAST_WORDS_MS = 4 * 1024 * 1024, 10, 200, 2000

local courier = {}

---@class eddy.CourierRoute
---@field number integer
---@field queue eddy.Deque of { serial: integer, packed: string, ask?: eddy.Ask }
---@field bytes integer

---Those with messages under way, by partition.
---@type table<integer, eddy.CourierRoute>
local routes = {}
local room, last_serial = wait.signal(), 0
---@type table<integer, eddy.Ask>
local awaited = setmetatable({}, { __mode = "v" })
local is_listening = false

---@type table<eddy.Ref, integer|false>
local partitions = setmetatable({}, { __mode = "k" })

---@param ref eddy.Ref
---@return integer|false # false unless it is a user's actor by key
function courier.partition_of(ref)
  if not refs.addresses[ref] then return false end
  if partitions[ref] == nil then
    local behaviour, key = birth.behaviour_and_key(ref)
    partitions[ref] = behaviour ~= nil and not behaviour.declared.is_helper and store.partition_of(key)
  end
  return partitions[ref]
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

---@param letter table
local function bury(letter)
  local to, sender, _, _, count, a, b, c, d = unpack(message.from_string(letter.packed), 1, 9)
  if type(count) == "string" then return end
  local has_lapsed = letter.ask and asks.has_lapsed(letter.ask)
  dead_letters.add(has_lapsed and "expired" or "stopped", to, sender, letter.ask, count, a, b, c, d)
end

---@param letters table[]
---@return table[] # without the asks that nobody waits for any more
local function without_lapsed(letters)
  local live = {}
  for _, letter in ipairs(letters) do
    if letter.ask and asks.has_lapsed(letter.ask) then
      bury(letter)
    else
      live[#live + 1] = letter
    end
  end
  return live
end

---@param number integer
---@param letters table[]
---@return boolean was_taken
local function try(number, letters)
  local link = Link.to(settings.url)
  if link:connect() then return false end
  is_listening = is_listening or link:subscribe(parcel.answers(link.id), take_answer) ~= nil
  local batch = new_buffer():encode(link.id)
  for _, letter in ipairs(letters) do
    batch:encode(letter.serial):put(letter.packed)
  end
  return not link:exchange { { subject = parcel.door(number), body = batch:tostring() } }
end

---@param number integer
---@param letters table[]
local function deliver(number, letters)
  local patience_ends = math.huge
  for failures = 1, math.huge do
    letters = without_lapsed(letters)
    if #letters == 0 or try(number, letters) then return end
    -- The owner may be ending too.
    if lifecycle.reached.stop then patience_ends = math.min(patience_ends, clock.real() + LAST_WORDS_MS) end
    if lifecycle.reached.release or clock.real() > patience_ends then break end
    wait.sleep(clock.backoff(FIRST_PAUSE_MS, failures, LONGEST_PAUSE_MS), "a retry")
  end
  for _, letter in ipairs(letters) do
    bury(letter)
  end
end

---@param route eddy.CourierRoute
local function deliver_all(route)
  while route.queue.count > 0 do
    local letters = parcel.fill(route.queue)
    local ok, err = xpcall(deliver, errors.capture, route.number, letters)
    if not ok then lifecycle.abort("the cluster cannot be used", errors.capture(err)) end
    for _, letter in ipairs(letters) do
      route.bytes = route.bytes - #letter.packed
    end
    room:notify()
  end
  routes[route.number] = nil
end

---@param number integer
---@param ref eddy.Ref
---@param sender? eddy.Ref
---@param ask? eddy.Ask
---@param count integer|string
---@return integer serial which is also the ask's ticket
local function enqueue(number, ref, sender, ask, count, a, b, c, d)
  last_serial = last_serial + 1
  local serial = last_serial
  local packed = parcel.pack { ref, sender, ask and serial, ask and ask.timeout_ms, count, a, b, c, d }
  if ask then
    ask.shared, awaited[serial] = true, ask
    asks.arm(ask)
  end
  if not routes[number] then
    routes[number] = { number = number, queue = Deque.new(), bytes = 0 }
    work(deliver_all, routes[number])
  end
  routes[number].queue:push { serial = serial, packed = packed, ask = ask }
  routes[number].bytes = routes[number].bytes + #packed
  return serial
end

---@param number integer
---@param ... any as for `enqueue`
local function send_abroad(number, ...)
  while routes[number] and routes[number].bytes >= MOST_QUEUED_BYTES do
    room:wait("a send to another process", 30000)
  end
  enqueue(number, ...)
end

---@param ref eddy.Ref
---@return integer|false # its partition, if what is sent to it must go through the owner's door
function courier.partition_abroad(ref)
  local number = courier.partition_of(ref)
  return number and (routes[number] ~= nil or not board.is_open(number)) and number
end

---Follows what this cell has sent to the actor, and never waits.
---@param ref eddy.Ref a user's actor by key
---@param name string of one of the door's signals
---@param ask? eddy.Ask
---@param argument? any
---@return integer ticket
function courier.signal(ref, name, ask, argument)
  return enqueue(courier.partition_of(ref) --[[@as integer]], ref, nil, ask, name, argument)
end

---A stored timer moves with its partition, so one that comes due during a move is left to the side that has it open.
---@param timer eddy.StoredTimer
---@param number integer
---@return boolean is_here
local function await_opening(timer, number)
  while not board.is_open(number) and not timer.buffer.failure do
    wait.sleep(FIRST_PAUSE_MS, "a handover")
  end
  return not timer.buffer.failure
end

---@param send function `post.send`
---@return function # one that takes its place
function courier.wrap(send)
  courier.send_here = send
  return function(ref, sender, ask, count, a, b, c, d)
    local number = courier.partition_abroad(ref)
    if number then
      local timer = ask and ask.timer
      if not timer or timer.buffer.partition.number ~= number then
        return send_abroad(number, ref, sender, ask, count, a, b, c, d)
      end
      if not await_opening(timer, number) then return false end
    end
    return send(ref, sender, ask, count, a, b, c, d)
  end
end

return courier
