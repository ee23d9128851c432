-- Under `--cluster`, a loop with a key or a rule becomes two:
--
--   from ──> its intake: map, key ──> the partition's inbox ──> the loop, in its owner ──> to
local Forwarder = require "eddy.cluster.forwarder"
local Reporter = require "eddy.cluster.input_reporter"
local bytes = require "eddy.base.bytes"
local clock = require "eddy.runtime.clock"
local contract = require "eddy.stream.contract"
local declarations = require "eddy.runtime.declarations"
local encoder = require "eddy.json.encoder"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local field = require "eddy.value.field"
local format = require "eddy.cluster.inbox_format"
local hash = require "eddy.base.hash"
local lifecycle = require "eddy.runtime.lifecycle"
local script = require "eddy.loop.script"
local store = require "eddy.store.state"

-- As JSON, an event takes at most this many times its packed size, and the rest of its line at most so many bytes.
local MOST_GROWTH, MOST_OVERHEAD_BYTES = 8, 128 * 1024
-- A round is spread over all partitions, and each of its messages costs as much as dozens of events.
local ROUND_BYTES = 2 * 1024 * 1024

local loops = {}

---Where a partitioned loop keeps its events, in words.
---@type table<eddy.LoopSettings, string>
local divisions = setmetatable({}, { __mode = "k" })

---How a loop's events fall into partitions.
---@class eddy.Partitioning
---@field key_of fun(event: any): any raises for a value that can be no key
---@field former_partition_of fun(event: any): integer? under format 1, where 42 and "42" were two keys
---@field operators eddy.OperatorSpec[]
---@field has_scripts boolean besides those
---@field is_undivided boolean all go to one

---The loop's operators and its `key` must agree on the key, or else all events go to one partition.
---@param name string
---@param options eddy.LoopSettings
---@return eddy.Partitioning? # nil if the loop needs no partitions
local function partitioning_of(name, options)
  local key, operators, is_undivided = options.key, {}, false
  for _, each in ipairs(options.script) do
    if script.is_operator(each) then
      is_undivided = is_undivided or not each.key or key ~= nil and key ~= each.key
      key, operators[#operators + 1] = each.key, each
    end
  end
  if not key and not is_undivided then return nil end
  local read = is_undivided and function() end or field.reader(key --[[@as eddy.KeyField]], true)
  local function key_of(event)
    local found = read(event)
    if found == nil then return name end
    return field.check_key(found, key --[[@as eddy.KeyField]])
  end
  -- An operator fails an event with an unfit key itself, if the event concerns it.
  local function lenient_key_of(event)
    local ok, found = pcall(key_of, event)
    if ok then return found end
    return name
  end
  local function former_partition_of(event)
    local ok, found = pcall(read, event)
    if not ok or found == nil then found = name end
    return store.partition_of(found)
  end
  return {
    key_of = options.key and key_of or lenient_key_of,
    former_partition_of = former_partition_of,
    operators = operators,
    has_scripts = #options.script > #operators,
    is_undivided = is_undivided,
  }
end

---@param name string the loop's
---@param batch eddy.Batch
---@return eddy.InboxOrigin
local function origin_of(name, batch)
  local input = batch.input --[[@as eddy.TimedInput]]
  return {
    source = bytes.readable(batch.source),
    input = Reporter.of(name):name_of(input),
    unit = batch.unit,
    defaults = batch.defaults,
    live = contract.is_real_time(input),
    has_clock = input.clock and true,
    series = input.is_shared and input.settles == "offset" and batch.received and (batch.series or ""):match "^%S*"
      or nil,
  }
end

---@param batch eddy.Batch
---@param index integer
---@param received? number
---@return number # the same each time that the event is delivered, and never 0
local function mark_of(batch, index, received)
  local position = batch.mark and batch:mark(index) or batch.input.settles == "offset" and batch.events[index].position
  local text = ("%s %s %s %.17g %d %s"):format(
    batch.source,
    batch.series,
    batch:id(index),
    position or 0,
    received or 0,
    batch:raw(index)
  )
  return tonumber(hash.of_text(text) % 2 ^ 52) + 1
end

---@param name string the loop's
---@param key_of fun(event: any): any
---@param is_mapped boolean
---@return fun(event: any): table line the intake's script
local function addresser(name, key_of, is_mapped)
  local last_batch, origin
  return function(event)
    local attempt = fiber.current.context --[[@as eddy.Attempt]]
    local partition, batch, index = store.partition_of(key_of(event)), attempt:event()
    ---@cast batch -nil
    ---@cast index -nil
    if batch ~= last_batch then
      last_batch, origin = batch, origin_of(name, batch)
    end
    local received = type(batch.received) == "table" and batch.received[index + 1] or batch.received
    ---@cast received number?
    local mark = origin.series and batch.events[index].position
      or contract.is_durable(batch.input) and mark_of(batch, index, received)
      or 0
    local details = batch.details and batch:details(index)
    local line = format.line(partition, origin, batch:id(index), mark, received or clock.now(), details, event)
    local size = is_mapped and math.huge or select(2, batch:packed(index, 1))
    Forwarder.of(name):check_size(line, MOST_GROWTH * size + MOST_OVERHEAD_BYTES)
    return line
  end
end

---Writes what `map` has emitted as the loop's own results. Returns once its destinations and its readers have them.
---@param loop eddy.Loop
---@param lines string[]
local function write_emitted(loop, lines)
  local plan, text = loop.plan, table.concat(lines, "\n") .. "\n"
  local sink, stored = loop.outlets:results(plan.options), fiber.prepare "a result"
  local taken = plan.tap and plan.tap:add_emitted(plan:without_routes(text), #lines)
  sink.buffer:put(text)
  sink:flush()
  sink:when_stored(true, fiber.wake, stored)
  fiber.suspend(stored)
  if taken and taken:await() then error(lifecycle.cancellation()) end
end

---@param name string the loop's
---@return eddy.Target
local function inboxes(name)
  local function pass_on(lines) write_emitted(declarations.find("loop", name), lines) end
  local function open()
    local forwarder = Forwarder.of(name)
    return {
      store = function(_, lines) forwarder:forward(lines:get(), pass_on) end,
      outage = forwarder.jetstream.outage,
      full_bytes = ROUND_BYTES,
    }
  end
  return { name = "cluster\n" .. name, open = open }
end

---@param name string
---@return string # what the intake is declared as
local function intake_name(name) return name .. "/intake" end

---@param name string
---@return boolean
local function is_input_over(name)
  local intake = declarations.find("loop", intake_name(name))
  if not (intake and intake:has_taken_all() and #intake.plan.sink.buffer == 0) then return false end
  return intake:is_spent() or Reporter.of(name):has_reported_all()
end

---@param name string
---@param options eddy.LoopSettings
---@param declare fun(name: string, options: eddy.LoopSettings): eddy.Loop
---@return eddy.Loop
function loops.declare(name, options, declare)
  local keys = partitioning_of(name, options)
  if not keys then return declare(name, options) end
  for _, operator in ipairs(options.from.clock == "lost" and keys.operators or {}) do
    local text = '%s of loop "%s" needs a time: in a cluster, a loop with a key and only scripts passes on no clock'
    if not operator.timing.time then errors.raise("invalid", text, operator.what, name) end
  end
  local key_of, from = keys.key_of, options.from
  local intake = declare(intake_name(name), {
    from = options.from,
    reads_for = name,
    map = options.map,
    where = options.where,
    -- With no `map` the whole event travels, for `raw` and `failed`.
    fields = options.map and options.fields,
    -- One that fails is then tried again in place, and not after later ones.
    key = key_of,
    script = { addresser(name, key_of, options.map ~= nil) },
    to = inboxes(name),
    put_result = options.route and options.map and function(lines, value)
      if format.is_line(value) then return encoder.put_line(lines, value) end
      declarations.find("loop", name).plan.put_result(lines, value)
    end,
    on_poll = function(input, status) Reporter.of(name):note(input, status) end,
    failed = options.failed,
    on_failure = options.on_failure,
    readers = options.readers,
    timeout = options.timeout,
    time_limit = options.time_limit,
    attempts = options.attempts,
    autostart = options.autostart,
  } --[[@as table]])
  local own = require "table.clone"(options)
  own.fields = not options.map and options.fields or nil
  own.intake, own.map, own.autostart, own.where = intake, nil, nil, nil
  own.from = require("eddy.cluster.inbox_source").declare(name, keys, function() return is_input_over(name) end)
  own.from.clock = not keys.operators[1] and from.clock and "lost" or nil
  divisions[own] = keys.is_undivided and "in one partition" or "in partitions by key"
  return declare(name, own)
end

---@param loop eddy.Loop
---@return boolean # whether all of its events go to the partition of its name
function loops.is_undivided(loop) return divisions[loop.plan.options] == "in one partition" end

---Refuses a reload that would leave a loop's instances, or the events in its inboxes, where no event reaches them.
---@param fresh eddy.Loop
---@param live eddy.Loop one that is partitioned
function loops.check_reload(fresh, live)
  local before, after = divisions[live.plan.options], divisions[fresh.plan.options] or "in no partition"
  if not before or before == after then return end
  local text = "%s keeps its events %s, and its new keys would have them %s; in a cluster that takes a restart"
  errors.raise("invalid", text, live.what, before, after)
end

return loops
