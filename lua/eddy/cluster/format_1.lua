-- Converts a cluster of format 1, in one process, before any takes part in it. On the main cell.
--
-- Format 1 had 42 and "42" as two keys, in two partitions. So rules' instances are brought to the partition that their
-- key has now, and the events in the inboxes are sent again. A crash at any point only has the conversion repeated.
--
--   an inbox's message   a line for each event: ["eddy:",PARTITION,SOURCE,ID,SERIES,UNIT,POISON,EVENT]
--   its row "position"   the sequence and line that are settled, and in `marks` the last id of each shared source
local Forwarder = require "eddy.cluster.forwarder"
local JetStream = require "eddy.connectors.nats.jetstream"
local Position = require "eddy.cluster.inbox_position"
local ReaderLock = require "eddy.connectors.nats.reader_lock"
local StateLog = require "eddy.cluster.state_log"
local bytes = require "eddy.base.bytes"
local clock = require "eddy.runtime.clock"
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local flow = require "eddy.flow"
local format = require "eddy.cluster.inbox_format"
local format_mark = require "eddy.cluster.format_mark"
local future = require "eddy.runtime.future"
local json = require "eddy.json"
local lease = require "eddy.stream.lease"
local rule_format = require "eddy.rule.durable.format_1"
local settings = require "eddy.cluster.settings"
local store = require "eddy.store.state"
local wait = require "eddy.runtime.wait"

local INBOXES, SENDER = settings.inboxes.stream, "format-1"
local MESSAGES_A_READ, BYTES_A_ROUND, PAUSE_MS, CONTEST_MS = 256, 4 * 1024 * 1024, 100, 300
-- The part of a consumer's time of creation that stays the same when its server restarts.
local SERIES_LENGTH = 19

---@alias eddy.ClaimedLogs table<integer, eddy.StateLog> of every partition

---A loop whose state is being converted.
---@class eddy.FormerLoop
---@field name string
---@field keys? eddy.Partitioning nil if the app no longer has it
---@field rule_spaces string[]

---@param logs eddy.ClaimedLogs
---@param space string
---@return table<integer, table<string, string>> # by partition
local function rows_in(logs, space)
  local found = {}
  for number, log in pairs(logs) do
    found[number] = log.spaces[space] or {}
  end
  return found
end

---Returns once all are committed.
---@param logs eddy.ClaimedLogs
---@param space string
---@param rows_of table<integer, table<string, string|false>> by partition; false removes a row
local function commit(logs, space, rows_of)
  local outcomes = {}
  for number, rows in pairs(rows_of) do
    local changes, outcome = require("string.buffer").new(), future.pending()
    for key, value in pairs(rows) do
      changes:encode(space):encode(key):encode(value)
    end
    outcomes[#outcomes + 1] = outcome
    logs[number]:add(changes:get(), function(err) future.succeed(outcome, err) end)
  end
  for _, outcome in ipairs(outcomes) do
    local err = outcome:await()
    if err then error(err) end
  end
end

---@param loop eddy.FormerLoop
---@param event any
---@return integer? # nil if it is to stay where it is
local function partition_of(loop, event)
  if not loop.keys then return nil end
  local ok, key = pcall(loop.keys.key_of, event)
  return ok and store.partition_of(key) or nil
end

---One partition's inbox, as it is read.
---@class eddy.FormerInbox
---@field sequence integer
---@field line integer
---@field marks table<string, { series: string, id: number }>
---@field taken table[] for each rule, the events that it has taken in; none if the loop has scripts too

---@param logs eddy.ClaimedLogs
---@param loop eddy.FormerLoop
---@return table<integer, eddy.FormerInbox>
local function open_inboxes(logs, loop)
  local inboxes = {}
  for number, rows in pairs(rows_in(logs, "inbox " .. loop.name)) do
    inboxes[number] = rows.position and json.decode(rows.position) or { sequence = 0, line = 0, marks = {} }
    inboxes[number].taken = {}
    for place, space in ipairs(loop.keys and not loop.keys.has_scripts and loop.rule_spaces or {}) do
      inboxes[number].taken[place] = rule_format.marks_of(logs[number].spaces[space] or {})
    end
  end
  return inboxes
end

---@param inbox eddy.FormerInbox notes the event
---@param sequence integer
---@param line integer
---@param fields any[]
---@return boolean
local function is_unsettled(inbox, sequence, line, fields)
  local source, id, series = unpack(fields, 3, 5)
  local last = inbox.marks[source]
  if sequence < inbox.sequence or sequence == inbox.sequence and line <= inbox.line then return false end
  if series and last and last.series == series and id <= last.id then return false end
  if series then inbox.marks[source] = { series = series, id = id } end
  for _, marks in ipairs(inbox.taken) do
    if not (marks[source] and marks[source][sequence * format.MOST_LINES + line]) then return true end
  end
  return not inbox.taken[1]
end

---@param loop eddy.FormerLoop
---@param fields any[]
---@param received number
---@return string
local function convert_line(loop, fields, received)
  local _, number, source, id, _, unit, poison, event = unpack(fields, 1, 8)
  -- Only within a former partition are the events in their source's order.
  local origin = { source = source, input = ("%s in partition %d"):format(source, number), live = true }
  origin.unit, origin.defaults = unit or nil, poison and lease.defaults(poison) or nil
  return json.encode(format.line(partition_of(loop, event) or number, origin, id, 0, received, nil, event))
end

---Sends the unsettled events again. The messages are the same each time, so the inboxes know a repeat.
---@param jetstream eddy.JetStream
---@param loop eddy.FormerLoop
---@param inboxes table<integer, eddy.FormerInbox>
---@return integer sequence of the last message of format 1, or 0
local function resend(jetstream, loop, inboxes)
  local forwarder, subject = Forwarder.new(loop.name, SENDER), format.subjects(loop.name) .. "*"
  local lines, size, last = {}, 0, 0
  repeat
    local messages, is_over = jetstream:read(INBOXES, subject, last, MESSAGES_A_READ)
    for _, message in ipairs(messages) do
      is_over = is_over or message.body:sub(1, 1) ~= "["
      if message.body:sub(1, 1) ~= "[" then break end
      for line, text in ipairs(bytes.split_lines(message.body)) do
        local fields = json.decode(text)
        if is_unsettled(inboxes[fields[2]], message.sequence, line, fields) then
          lines[#lines + 1], size = convert_line(loop, fields, message.time), size + #text
        end
      end
      last = message.sequence
      if size >= BYTES_A_ROUND then
        forwarder:send_lines(lines)
        lines, size = {}, 0
      end
    end
  until is_over
  forwarder:send_lines(lines)
  return last
end

---@param inboxes table<integer, eddy.FormerInbox> read to their ends
---@return eddy.FormerPositions
local function positions_of(inboxes)
  local found = {}
  for number, inbox in pairs(inboxes) do
    for source, last in pairs(inbox.marks) do
      found[source] = found[source] or {}
      found[source][tostring(number)] = { series = last.series:sub(1, SERIES_LENGTH), id = last.id }
    end
  end
  return found
end

---@param jetstream eddy.JetStream
---@param logs eddy.ClaimedLogs
---@param loop eddy.FormerLoop
local function convert_inboxes(jetstream, logs, loop)
  local space, inboxes, added, removed = "inbox " .. loop.name, open_inboxes(logs, loop), {}, {}
  local last = resend(jetstream, loop, inboxes)
  local former = json.encode { positions_of(inboxes), clock.now() }
  for number, rows in pairs(rows_in(logs, space)) do
    added[number], removed[number] =
      { [Position.FORMER_KEY] = rows[Position.FORMER_KEY] or former }, { position = false }
  end
  commit(logs, space, added)
  if last > 0 then
    jetstream:call("STREAM.PURGE." .. INBOXES, { filter = format.subjects(loop.name) .. "*", seq = last + 1 })
  end
  commit(logs, space, removed)
end

---@param logs eddy.ClaimedLogs
---@return table<string, eddy.FormerLoop> # by name
local function find_loops(logs)
  local loops = {}
  for _, log in pairs(logs) do
    for space in pairs(log.spaces) do
      local name = space:match "^inbox (.*)$"
      if name then loops[name] = { name = name, rule_spaces = {} } end
    end
  end
  for name, declared in pairs(declarations.all "loop") do
    local keys, spaces = declared.plan.options.from.keys, {}
    for place, operator in ipairs(keys and keys.operators or {}) do
      spaces[place] = ("%s of %s"):format(operator.what, declared.what)
    end
    if keys then loops[name] = { name = name, keys = keys, rule_spaces = spaces } end
  end
  return loops
end

---Raises a refusal if another process has claimed a partition meanwhile.
---@param jetstream eddy.JetStream
local function convert_all(jetstream)
  local logs = {}
  flow.map(store.all_partitions(), function(number)
    logs[number] = StateLog.new(jetstream, number, function() return true end, function() end)
    logs[number]:claim()
    -- It is no owner's, which is all that the list of claimed logs is for.
    StateLog.claimed[number] = nil
  end)
  if format_mark.is_current(jetstream) then return end
  for _, loop in pairs(find_loops(logs)) do
    convert_inboxes(jetstream, logs, loop)
    for _, space in ipairs(loop.rule_spaces) do
      local copies, removals = rule_format.regroup(
        rows_in(logs, space),
        function(event) return partition_of(loop, event) end
      )
      commit(logs, space, copies)
      commit(logs, space, removals)
    end
  end
  format_mark.write(jetstream)
  require("eddy.runtime.log").info(("cluster %s was converted from format 1"):format(settings.app))
end

---Returns once this process or another has converted the cluster.
local function convert()
  local jetstream = JetStream.new(settings.url, "the cluster", "drain")
  local lock = ReaderLock.new(jetstream.link, "format-of-" .. settings.app, settings.lease_ms)
  while not format_mark.is_current(jetstream) do
    local ok, err = true, nil
    -- Processes that start together may both get the lock, until each has heard the other.
    if lock:try_acquire() then wait.sleep(CONTEST_MS, "the cluster's conversion") end
    if lock.claim then
      ok, err = xpcall(convert_all, errors.capture, jetstream)
      lock:release()
    end
    if not ok and not store.is_refusal(errors.capture(err)) then error(err) end
    wait.sleep(PAUSE_MS, "the cluster's conversion")
  end
end

return { convert = convert }
