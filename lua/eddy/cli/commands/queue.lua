-- `eddy queue push|stats|peek|retry|purge`
local cell = require "eddy.runtime.cell"
local clock = require "eddy.runtime.clock"
local contract = require "eddy.stream.contract"
local destination = require "eddy.stream.destinations"
local duration = require "eddy.base.duration"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local fiber = require "eddy.runtime.fiber"
local guard = require "eddy.runtime.guard"
local invocation = require "eddy.runtime.invocation"
local json = require "eddy.json"
local lifecycle = require "eddy.runtime.lifecycle"
local options = require "eddy.base.options"
local queue = require "eddy.store.queue"
local store = require "eddy.store"
local stored = require "eddy.connectors.queue.stored"
local wait = require "eddy.runtime.wait"
local C = require("eddy.base.host").bind()

local DEFAULT_PEEKED, PAGE, MOST_GATHERED_BYTES = 100, 4096, 2 * 1024 * 1024

local wants_json = invocation.value "json" ~= nil

---@param name string
---@param verb string
---@param count number
local function report_count(name, verb, count)
  if wants_json then return print(json.encode { queue = name, [verb] = count }) end
  local direction = verb == "purged" and "from" or "to"
  require("eddy.runtime.log").info(("%s %s %s queue:%s"):format(verb, errors.count(count, "message"), direction, name))
end

---Lines go in as they are, once the reader has checked them, which costs half of what a loop that copies them would.
---@param name string
local function push(name)
  local sink = destination.keep_open(destination.resolve(queue.address(name)))
  local changed, pushed = wait.signal(), 0
  local function wake() changed:notify() end
  local function fail(err, place)
    lifecycle.fail("eddy queue push" .. (place and ": " .. place .. " was left out" or ""), err)
  end
  local source = require("eddy.source").resolve "-"
  local intake = { name = "push", options = {}, wake = wake, fail = function(err) fail(err) end }
  local inputs, reader = require("eddy.stream.merge").of_inputs(source, intake), source:open(intake)
  fiber.make_internal()
  sink:add_user { on_room = wake }
  lifecycle.on("drain", wake)
  while not lifecycle.reached.drain do
    local status, batch = contract.STALLED, nil
    if #sink.buffer < MOST_GATHERED_BYTES then
      status, batch = inputs:poll()
    end
    if status == contract.ENDED then
      break
    elseif batch and batch.events[batch.taken].is_broken then
      fail(errors.bare("invalid", batch:build(batch.taken)), batch:place(batch.taken))
      batch:settle(batch:take(1), 1, "poisoned")
    elseif batch then
      pushed = pushed + batch:move_texts(sink.buffer)
      sink:flush()
    else
      changed:wait "eddy queue push"
    end
  end
  reader:close()
  sink:when_stored(true, function(_, err)
    if not err then report_count(name, "pushed", pushed) end
  end, name)
end

---@param answer any
---@return string[]
local function copy_names(answer)
  local names = {}
  for index = 0, answer.row_count - 1 do
    names[index + 1] = ffi.string(answer.text + answer.rows[index].offset, answer.rows[index].size)
  end
  return names
end

---@param only? string
local function stats(only)
  local names = only and { only } or store.read(C.store_name_queues, copy_names)
  local width = #"QUEUE"
  for _, name in ipairs(names) do
    width = math.max(width, #name)
  end
  local function print_row(name, ...) print(name .. (" "):rep(width - #name) .. ("%10s%10s%10s%10s  %s"):format(...)) end
  if not wants_json then print_row("QUEUE", "READY", "DELAYED", "LEASED", "POISON", "OLDEST") end
  for _, name in ipairs(names) do
    local counts = queue.stats(name)
    if wants_json then
      print(json.encode(counts))
    else
      local age = counts.total > 0 and math.max(math.floor((clock.epoch() - counts.oldest) / 1000), 0) * 1000
      print_row(name, counts.ready, counts.delayed, counts.leased, counts.poison, age and duration.format(age) or "-")
    end
  end
end

---@param name string
---@param limit integer
local function peek(name, limit)
  local after = 0
  while limit > 0 do
    local messages = stored.peek(name, after, math.min(limit, PAGE))
    if #messages == 0 then return end
    for _, message in ipairs(messages) do
      local facts = '{"id":%d,"state":"%s","attempts":%d,"pushed":%d,"event":%s}'
      print(
        wants_json and facts:format(message.id, message.state, message.attempts, message.pushed, message.body)
          or message.body
      )
    end
    after, limit = messages[#messages].id, limit - #messages
  end
end

---@param name string
---@param failures string
---@param id? number
local function retry(name, failures, id)
  -- An id is the record's own, or its event's. Queues share one sequence of ids, so these cannot be confused.
  local function is_wanted(record, record_id) return not id or id == record_id or id == record.id end
  local again = invocation.value "again" ~= nil
  local address, retried, left = queue.address(name), stored.retry(name, failures, is_wanted, again)
  if id and retried == 0 then
    error(errors.bare("invalid", ("queue:%s has no failed event of %s with the id %d"):format(failures, address, id)))
  end
  report_count(name, "retried", retried)
  if left == 0 or id then return end
  require("eddy.runtime.log").warn(
    ("%d stay in queue:%s, as they are not failed events of %s"):format(left, failures, address)
  )
end

---@return fun() work what is left to do in a handler
local function prepare()
  local action, name = invocation.subject, invocation.object
  for flag, user in pairs { limit = "peek", from = "retry", id = "retry", again = "retry" } do
    if invocation.value(flag) and action ~= user then errors.raise("invalid", "--%s is for %s only", flag, user) end
  end
  if not name and action ~= "stats" then errors.raise("invalid", "%s needs the NAME of a queue", action) end
  name = name and queue.address((name:gsub("^queue:", ""))):sub(#"queue:" + 1) --[[@as string]]
  if action == "push" then
    return function() push(name) end
  end
  if action == "stats" then
    return function() stats(name) end
  end
  if action == "peek" then
    local limit = invocation.checked("limit", options.count, DEFAULT_PEEKED)
    return function() peek(name, limit) end
  end
  if action == "purge" then
    return function() report_count(name, "purged", queue.purge(name)) end
  end
  local from, id = invocation.value "from", invocation.checked("id", options.count, nil)
  if not from then name = name:gsub("%-poison$", "") end
  return function() retry(name, from and from:gsub("^queue:", "") or name .. queue.POISON_SUFFIX, id) end
end

return function()
  store.fail_when_full()
  local subject = "eddy queue " .. invocation.subject
  local ok, work = guard.call(subject, prepare)
  if not ok then return C.app_fail(cell.app, C.EXIT_USAGE) end
  fiber.spawn(function()
    if not guard.call(subject, work) then lifecycle.mark_failed() end
  end)
end
