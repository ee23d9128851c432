-- Where a partitioned loop's events go once their key is known: to the inbox of the key's partition.
--
--   a line = ["eddy:",PARTITION,SOURCE,ID,SERIES,UNIT,POISON,EVENT]
--
-- The lines of one partition travel as one message, and the next leaves only once that is stored, so none overtakes.
local JetStream = require "eddy.connectors.nats.jetstream"
local destination = require "eddy.stream.destinations"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local names = require "eddy.connectors.nats.names"
local settings = require "eddy.cluster.settings"
local assignment = require "eddy.cluster.assignment"
local wait = require "eddy.runtime.wait"

-- A message costs far more than an event, so under load the next round is given time to fill.
local BUSY_MESSAGES, GATHER_MS = 16, 15

local outbox = { TAG = "eddy:", SOURCE = 3, ID = 4, SERIES = 5, UNIT = 6, POISON = 7, EVENT = 8, MOST_LINES = 4096 }
local START = '["' .. outbox.TAG .. '",'

---@param loop string its name
---@return string prefix of its inboxes' subjects
---@return string bell the subject on which the numbers of those that have news are sent
function outbox.subjects(loop)
  return settings.inboxes.prefix .. names.word(loop) .. ".", settings.live_prefix .. "bell." .. names.word(loop)
end

---@param jetstream eddy.JetStream
---@param requests eddy.NatsRequest[]
local function store_all(jetstream, requests)
  jetstream:persist(function()
    local cause, left = jetstream.link:exchange(requests), {}
    for _, request in ipairs(requests) do
      local fault = request.answer and JetStream.read_answer(request.answer).error
      if fault or not request.answer then
        left[#left + 1], cause = request, cause or fault and fault.description
      end
    end
    requests = left
    return #left > 0 and cause or nil
  end)
end

---@param target eddy.Target
---@param line string
local function pass_on(target, line)
  local results, waiter = destination.keep_open(target), fiber.prepare "a result"
  results.buffer:put(line, "\n")
  results:when_stored(true, fiber.wake, waiter)
  fiber.suspend(waiter)
end

---@param loop string its name
---@param results eddy.Target for what `map` emits
---@return eddy.Destination
local function open(loop, results)
  local jetstream = JetStream.new(settings.url, ('an inbox of loop "%s"'):format(loop), "release")
  local link, prefix, bell = jetstream.link, outbox.subjects(loop)

  local function send(batches)
    local requests, numbers = {}, {}
    for number, lines in pairs(batches) do
      requests[#requests + 1] = { subject = prefix .. number, body = table.concat(lines, "\n"), id = link:unique() }
      numbers[#numbers + 1] = number
    end
    if #requests == 0 then return 0 end
    store_all(jetstream, requests)
    link:publish(bell, table.concat(numbers, " "))
    return #requests
  end

  local function deliver_all(lines)
    local batches, refusals = {}, {}
    if #lines == 0 then return refusals end
    assignment.await_joined()
    jetstream:connect()
    for place, line in ipairs(lines) do
      local number = line:sub(1, #START) == START
        and tonumber(line:sub(#START + 1, line:find(",", #START + 1, true) - 1))
      if not number then
        pass_on(results, line)
      elseif #line > link.most_bytes then
        refusals[place] = errors.bare("full", ("the cluster takes events of up to %d bytes"):format(link.most_bytes))
      else
        local earlier = batches[number]
        if earlier and (earlier.size + #line > link.most_bytes or #earlier == outbox.MOST_LINES) then
          send(batches)
          batches = {}
        end
        local batch = batches[number] or { size = 0 }
        batches[number], batch[#batch + 1], batch.size = batch, line, batch.size + #line + 1
      end
    end
    if send(batches) >= BUSY_MESSAGES then wait.sleep(GATHER_MS, "an inbox") end
    return refusals
  end

  return require("eddy.stream.message_destination").of_batches(deliver_all, jetstream.outage)
end

---@param loop string its name
---@param results eddy.Target
---@return eddy.Target
function outbox.target(loop, results)
  return { name = "cluster\n" .. loop .. "\n" .. results.name, open = function() return open(loop, results) end }
end

return outbox
