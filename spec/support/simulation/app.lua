-- What a simulated process runs: a keyed loop from a `nats:` subject and from the machine's own queue, with the least
-- that can stand for eddy's loop around it. Its script is a durable operator, which lists each key's events.
local contract = require "eddy.stream.contract"
local json = require "eddy.json"

local app = {}

-- Calls `take` with each batch that the source has, from one fiber.
local function pump(process, open, take)
  local inputs, woken, is_woken = {}, process.require("eddy.runtime.wait").signal(), true
  local intake = { name = "work", concurrency = 1, count_waiting = function() return 0 end }
  intake.finish, intake.fail = function() end, error
  function intake.wake()
    is_woken = true
    woken:notify()
  end
  function intake.add_input(input) inputs[#inputs + 1] = input end
  open(intake)
  process:spawn(function()
    while true do
      if not is_woken then woken:wait "an event" end
      is_woken = false
      for place = #inputs, 1, -1 do
        local status, batch, count = inputs[place]:poll()
        if status == contract.ENDED then table.remove(inputs, place) end
        if status == contract.READY then
          local first = batch.taken
          batch.taken, is_woken = first + process.world:between(1, count), true
          take(batch, first, batch.taken - first)
        end
      end
    end
  end)
end

-- A queue that outlives the process, and gives again what was not acknowledged.
local function open_queue(process, queue, intake)
  local given = queue.acknowledged
  local input = { name = "queue:own", settles = "lease" }
  function input.poll()
    if given == #queue then return contract.EMPTY end
    given = given + 1
    local batch = process.require("eddy.stream.batch").of_texts(input, { queue[given] }, {})
    batch.events[0].line = given
    return contract.READY, batch, 1
  end
  function input.settle(_, batch)
    process:after(20, function() queue.acknowledged = math.max(queue.acknowledged, batch:id(0)) end)
  end
  intake.add_input(input)
  queue.wake = function() process:after(0, intake.wake) end
end

local function start_intake(process, options, queue)
  local fiber, destination = process.require "eddy.runtime.fiber", options.to:open()
  local settings = { subject = "in", poison = "in-poison", consumer = { name = "work", default_lease_ms = 1000 } }
  pump(process, function(intake)
    process.require("eddy.connectors.nats.ordered_source").open(intake, settings, {})
    open_queue(process, queue, intake)
  end, function(batch, first, count)
    local lines = require("string.buffer").new()
    for index = first, first + count - 1 do
      fiber.current.context = { event = function() return batch, index end }
      lines:put(json.encode(options.script[1](json.decode(batch:raw(index)))), "\n")
    end
    destination:store(lines)
    batch.input:settle(batch, first, count, "done")
  end)
end

local function start_operator(process, options)
  local store, holder = process.require "eddy.store.state", { space = "lists" }
  process.lists = {}
  function holder.take_up(_, numbers)
    for _, number in ipairs(numbers) do
      local state = store.open(holder.space, number)
      process.lists[number] = { state = state, values = state:list() }
    end
  end
  function holder.drop(_, numbers)
    for _, number in ipairs(numbers) do
      local held = process.lists[number]
      process.lists[number] = nil
      if held then held.state:close() end
    end
  end
  process.require("eddy.cluster.assignment").manage(holder)
  pump(process, function(intake) options.from:open(intake) end, function(batch, first, count)
    local held = process.lists[batch.input.partition]
    local function put(key, value)
      held.values[key] = value
      held.state:put(key, value)
    end
    for index = first, first + count - 1 do
      local event, position = json.decode(batch:raw(index)), batch.events[index].position
      if position > tonumber(held.values["after " .. batch.series] or 0) then
        put("after " .. batch.series, ("%d"):format(position))
        put("key " .. event.k, (held.values["key " .. event.k] or "") .. " " .. event.n)
      end
    end
    held.state:when_committed(function(err) batch.input:settle(batch, first, count, err and "released" or "done") end)
  end)
end

function app.start(process, queue)
  local declared = {}
  local options = { from = {}, key = "k", script = {}, to = { name = "out" } }
  process.require("eddy.cluster.loops").declare("work", options, function(name, given)
    declared[name] = given
    return given
  end)
  start_operator(process, declared.work)
  start_intake(process, declared["work/intake"], queue)
end

return app
