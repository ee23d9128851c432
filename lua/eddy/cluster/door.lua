-- Takes other processes' messages for the actors of this one's partitions (see eddy.cluster.courier), and ends those
-- actors when a partition leaves. On the main cell.
local JetStream = require "eddy.connectors.nats.jetstream"
local Receipts = require "eddy.cluster.receipts"
local asks = require "eddy.actor.asks"
local birth = require "eddy.actor.activation"
local board = require "eddy.cluster.board"
local cell = require "eddy.runtime.cell"
local courier = require "eddy.cluster.courier"
local errors = require "eddy.base.errors"
local flow = require "eddy.flow"
local future = require "eddy.runtime.future"
local guard = require "eddy.runtime.guard"
local life = require "eddy.actor.life"
local lifecycle = require "eddy.runtime.lifecycle"
local lookout = require "eddy.cluster.lookout"
local mail = require "eddy.runtime.mail"
local message = require "eddy.value.message"
local new_buffer = require("string.buffer").new
local parcel = require "eddy.cluster.parcel"
local room = require "eddy.actor.registry"
local runner = require "eddy.actor.runner"
local settings = require "eddy.cluster.settings"
local share = require "eddy.cluster.share"
local signals = require "eddy.cluster.signals"
local values = require "eddy.actor.values"
local wait = require "eddy.runtime.wait"
local work = require("eddy.runtime.service").work

-- How long the actors of a partition that leaves may take over what is in their mailboxes.
local FAREWELL_MS = 10000

---@class eddy.Doorway one partition's
---@field unsubscribe fun()
---@field receipts eddy.Receipts
---@field busy table<string, boolean> the senders whose batch is being queued

---@class eddy.Door: eddy.ClusterHolder
local door = { space = "actors", tier = share.TIERS.ACTORS }

---@type table<integer, eddy.Doorway>
local doorways = {}
local changed = wait.signal()
---@type eddy.NatsLink
local link

---@param ticket integer
---@param ok boolean
---@param outcome eddy.Future
---@return string
local function pack_answer(ticket, ok, outcome)
  if ok then return parcel.pack { ticket, values.of(outcome:await()) } end
  local err = select(2, future.outcome(outcome))
  local is_packed, packed = pcall(parcel.pack, { ticket, false, err })
  return is_packed and packed or parcel.pack { ticket, false, errors.bare(err.kind, err.message:sub(1, 1000)) }
end

---@param from string
---@param ticket integer
---@param to eddy.Ref
---@param timeout_ms number|false
---@return eddy.Ask
local function stand_in_for_asker(from, ticket, to, timeout_ms)
  local ask = asks.new("ask", to, timeout_ms)
  ask.future = future.pending()
  future.watch(ask.future, function(outcome)
    local ok, answer = pcall(pack_answer, ticket, future.outcome(outcome), outcome)
    link:publish(parcel.answers(from), ok and answer or parcel.pack { ticket, false, errors.capture(answer) })
  end)
  return ask
end

---What eddy.cluster.signals sends.
---@type table<string, fun(to: eddy.Ref, answer: fun(value: any), waiter: string)>
local SIGNALS = {
  stop = function(to) life.stop(to) end,
  kill = function(to) life.kill(to) end,
  alive = function(to, answer) answer(birth.is_alive(to)) end,
  watch = lookout.post,
  remind = lookout.remind,
  unwatch = lookout.dismiss,
}

---@param from string
---@param to eddy.Ref
---@param name string
---@param ticket? integer
local function take_signal(from, to, name, ticket)
  local function answer(value) link:publish(parcel.answers(from), parcel.pack { ticket, values.of(value) }) end
  SIGNALS[name](to, answer, ("%s %d"):format(from, ticket or 0))
end

---@param from string
---@param letter any[]
local function queue(from, letter)
  local to, sender, ticket, timeout_ms, count = unpack(letter, 1, 5)
  if type(count) == "string" then return take_signal(from, to, count, ticket or letter[6]) end
  local ask = ticket and stand_in_for_asker(from, ticket, to, timeout_ms)
  if courier.send_here(to, sender, ask, unpack(letter, 5, 9)) then runner.wake() end
  if ask then asks.arm(ask) end
end

---@param to eddy.Ref
---@return boolean
local function is_durable(to)
  local behaviour = birth.behaviour_and_key(to)
  return behaviour ~= nil and behaviour.declared.durable == true
end

---@param number integer
---@param doorway eddy.Doorway
---@param body string
---@param reply string
local function take(number, doorway, body, reply)
  local batch = new_buffer():set(body)
  local from = batch:decode() --[[@as string]]
  if doorway.busy[from] or not board.is_open(number) then return end
  doorway.busy[from] = true
  work(function()
    while #batch > 0 do
      local serial, letter = batch:decode(), message.unpack(batch)
      if doorway.receipts:sign(from, serial, is_durable(letter[1])) then
        guard.call("a message from another process was not queued", queue, from, letter)
      end
    end
    doorway.busy[from] = nil
    link:publish(reply, "+")
    changed:notify()
  end)
end

function door.take_up(_, numbers)
  local jetstream = JetStream.new(settings.url, "the cluster", "release")
  jetstream:connect()
  link = jetstream.link
  local receipts = flow.map(numbers, Receipts.open)
  for index, number in ipairs(numbers) do
    local doorway = { receipts = receipts[index], busy = {} }
    doorway.unsubscribe = link:subscribe(parcel.door(number), function(body, _, reply)
      if not lifecycle.reached.stop then take(number, doorway, body, reply) end
    end)
    doorways[number], board.slots[number].is_open = doorway, true
  end
end

---@param ref eddy.Ref
local function end_actor(ref)
  if
    board.holds(courier.partition_of(ref) --[[@as integer]])
  then
    life.stop(ref)
    if pcall(signals.here.join, ref, FAREWELL_MS) then return end
  end
  life.kill(ref)
end

local end_actors_on = mail.procedure("eddy.cluster.door", "a handover", function(leaving)
  local ending = {}
  for _, ref in ipairs(room.refs) do
    if ref and leaving[courier.partition_of(ref)] then ending[#ending + 1] = ref end
  end
  flow.map(ending, end_actor)
end)

function door.drop(_, numbers)
  local leaving, receipts, cells = {}, {}, cell.others()
  for _, number in ipairs(numbers) do
    leaving[number], board.slots[number].is_open = true, false
    if doorways[number] then doorways[number].unsubscribe() end
  end
  for _, number in ipairs(numbers) do
    while doorways[number] and next(doorways[number].busy) do
      changed:wait "a handover"
    end
    receipts[#receipts + 1], doorways[number] = doorways[number] and doorways[number].receipts, nil
  end
  flow.map(receipts, Receipts.close)
  cells[#cells + 1] = cell.id
  -- The first round lets the messages that were between two cells arrive.
  flow.map(cells, function(id) return end_actors_on(id, {}) end)
  flow.map(cells, function(id) return end_actors_on(id, leaving) end)
end

-- A process that ends drops no partition, but frees them all at once.
lifecycle.on("stop", function()
  for _, doorway in pairs(doorways) do
    doorway.receipts:save()
  end
end)

return door
