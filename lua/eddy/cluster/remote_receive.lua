-- Takes other processes' messages for the actors of this one's partitions (eddy.cluster.route), and ends those actors
-- when a partition leaves. On the main cell.
local JetStream = require "eddy.connectors.nats.jetstream"
local SeenMessages = require "eddy.cluster.seen_messages"
local assignment = require "eddy.cluster.assignment"
local cell = require "eddy.runtime.cell"
local errors = require "eddy.base.errors"
local flow = require "eddy.flow"
local future = require "eddy.runtime.future"
local guard = require "eddy.runtime.guard"
local lifecycle = require "eddy.runtime.lifecycle"
local mail = require "eddy.runtime.mail"
local message = require "eddy.value.message"
local new_buffer = require("string.buffer").new
local ownership = require "eddy.cluster.ownership"
local pack = require("eddy.cluster.packing").pack
local partition_of = require("eddy.cluster.remote_send").partition_of
local remote_watch = require "eddy.cluster.remote_watch"
local routing = require "eddy.actor.routing"
local settings = require "eddy.cluster.settings"
local values = require "eddy.actor.values"
local wait = require "eddy.runtime.wait"
local work = require("eddy.runtime.service").work

-- How long the actors of a partition that leaves may take to empty their mailboxes.
local STOP_TIMEOUT_MS = 10000

---@class eddy.ActorReceiver one partition's
---@field number integer
---@field tenure string differs each time that a process takes the partition up
---@field unsubscribe fun()
---@field seen eddy.SeenMessages
---@field busy table<string, boolean> the senders whose batch is being queued

---@class eddy.RemoteReceive: eddy.ClusterHolder
local remote_receive = { space = "actors", tier = assignment.TIERS.ACTORS }

---@type table<integer, eddy.ActorReceiver>
local receivers = {}
local changed = wait.signal()
---@type eddy.NatsLink
local link

---@param ticket integer
---@param outcome eddy.Future
---@return string
local function pack_answer(ticket, outcome)
  local ok, err = future.outcome(outcome)
  if ok then return pack { ticket, values.of(outcome:await()) } end
  local is_packed, packed = pcall(pack, { ticket, false, err })
  return is_packed and packed or pack { ticket, false, errors.bare(err.kind, err.message:sub(1, 1000)) }
end

---@type table<string, fun(to: eddy.Ref, answer: fun(value: any), waiter: string)>
local SIGNALS = {
  stop = function(to) routing.stop(to) end,
  kill = function(to) routing.kill(to) end,
  alive = function(to, answer) answer(routing.is_alive(to)) end,
  watch = remote_watch.watch,
  remind = remote_watch.remind,
  unwatch = remote_watch.unwatch,
}

---@param receiver eddy.ActorReceiver
---@return boolean
local function is_serving(receiver)
  return receivers[receiver.number] == receiver and ownership.is_open(receiver.number) and not lifecycle.reached.stop
end

---@param receiver eddy.ActorReceiver
---@param from string
---@param fields any[] of one message
local function deliver(receiver, from, fields)
  local to, sender, ticket, terms, count = unpack(fields, 1, 5)
  local subject, ask = settings.answers_prefix .. from, nil
  if type(count) == "string" then
    ticket = ticket or fields[6]
    local function answer(value) link:publish(subject, pack { ticket, values.of(value) }) end
    return SIGNALS[count](to, answer, ("%s %d"):format(from, ticket or 0))
  elseif ticket then
    local imported, outcome = routing.import_ask(to, terms)
    ask = imported
    future.watch(outcome, function()
      -- The loss of the partition is no fault of the event's, whose sender gives the message to the next owner.
      if imported.event and not future.outcome(outcome) and not is_serving(receiver) then return end
      local ok, answer = pcall(pack_answer, ticket, outcome)
      link:publish(subject, ok and answer or pack { ticket, false, errors.capture(answer) })
    end)
  end
  routing.deliver(to, sender, ask, unpack(fields, 5, 9))
end

---@param receiver eddy.ActorReceiver
---@param body string
---@param reply string
local function take_batch(receiver, body, reply)
  local batch = new_buffer():set(body)
  local from = batch:decode() --[[@as string]]
  local expected, session = batch:decode(), receiver.tenure .. " " .. link.interruptions
  if receiver.busy[from] then return end
  if expected and expected ~= session then return link:publish(reply, session) end
  receiver.busy[from] = true
  work(function()
    while #batch > 0 do
      local serial, fields = batch:decode(), message.unpack(batch)
      local is_durable = serial > 0 and select(3, routing.key_of(fields[1]))
      if receiver.seen:add(serial < 0 and from .. " renewed" or from, math.abs(serial), is_durable) then
        guard.call("a message from another process was not queued", deliver, receiver, from, fields)
      end
    end
    receiver.busy[from] = nil
    link:publish(reply, "+")
    changed:notify()
  end)
end

---@param body string the sender's link, a space, and the text
local function take_broadcast(body)
  local from, text = body:match "^(%S*) (.*)$"
  if from and from ~= link.id then routing.receive_broadcast(text) end
end

function remote_receive.take_up(_, numbers)
  local jetstream = JetStream.new(settings.url, "the cluster", "release")
  jetstream:connect()
  if not link then jetstream.link:subscribe(settings.broadcasts, take_broadcast) end
  link = jetstream.link
  local seen = flow.map(numbers, SeenMessages.open)
  for index, number in ipairs(numbers) do
    local receiver = { number = number, tenure = link:unique(), seen = seen[index], busy = {} }
    receiver.unsubscribe = link:subscribe(settings.actors_prefix .. number, function(body, _, reply)
      if is_serving(receiver) then take_batch(receiver, body, reply) end
    end)
    receivers[number] = receiver
    ownership.set_open(number, true)
  end
end

---@param ref eddy.Ref
local function end_actor(ref)
  local number = partition_of(ref) --[[@as integer]]
  if ownership.holds(number) then
    routing.stop(ref)
    if pcall(routing.join, ref, STOP_TIMEOUT_MS) then return end
  end
  routing.kill(ref)
end

local end_actors_on = mail.procedure("eddy.cluster.remote_receive", "a handover", function(leaving)
  local ending = {}
  for _, ref in ipairs(routing.local_actors()) do
    if leaving[partition_of(ref)] then ending[#ending + 1] = ref end
  end
  flow.map(ending, end_actor)
end)

function remote_receive.drop(_, numbers)
  local leaving, seen, cells = {}, {}, { cell.id, unpack(cell.others()) }
  for _, number in ipairs(numbers) do
    leaving[number] = true
    ownership.set_open(number, false)
    if receivers[number] then receivers[number].unsubscribe() end
  end
  for _, number in ipairs(numbers) do
    while receivers[number] and next(receivers[number].busy) do
      changed:wait "a handover"
    end
    seen[#seen + 1], receivers[number] = receivers[number] and receivers[number].seen, nil
  end
  flow.map(seen, SeenMessages.close)
  -- The first round ends nothing. It lets the messages arrive that were on their way between two cells.
  flow.map(cells, function(id) return end_actors_on(id, {}) end)
  flow.map(cells, function(id) return end_actors_on(id, leaving) end)
end

-- A process that ends frees all of its partitions at once, with no `drop`.
lifecycle.on("stop", function()
  for _, receiver in pairs(receivers) do
    receiver.seen:save()
  end
end)

return remote_receive
