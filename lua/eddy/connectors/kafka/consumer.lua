-- A loop's membership of a consumer group. host/connectors/kafka_consumer_ffi.h has the notices that drive it.
--
-- A loop without state shares the partitions with the group's other members: it finishes and commits what it has of a
-- partition, and then lets it go. A loop with state needs them all. It keeps its events in hand through any rebalance,
-- and reads on after them when their partition comes back.
--
-- A lookup only keeps its offsets in its group, and takes the partitions without joining. As a member, it would hold up
-- the app's start after a crash until its old session had run out.
local Keepalive = require "eddy.runtime.keepalive"
local Outage = require "eddy.runtime.outage"
local Partition = require "eddy.connectors.kafka.partition"
local cell = require "eddy.runtime.cell"
local client = require "eddy.connectors.kafka.client"
local clock = require "eddy.runtime.clock"
local contract = require "eddy.stream.contract"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local lease = require "eddy.stream.lease"
local lifecycle = require "eddy.runtime.lifecycle"
local log = require "eddy.runtime.log"
local messages = require "eddy.stream.messages"
local service = require "eddy.runtime.service"
local C = require("eddy.base.host").bind("stream/batch", "value/selection", "connectors/kafka_consumer")

local SESSION_MS = 10000
local PROPERTIES = {
  ["partition.assignment.strategy"] = "cooperative-sticky",
  ["session.timeout.ms"] = SESSION_MS,
  ["heartbeat.interval.ms"] = 500,
  ["enable.auto.commit"] = "true",
  ["enable.auto.offset.store"] = "false",
  ["auto.commit.interval.ms"] = 50,
  ["auto.offset.reset"] = "earliest",
  ["enable.partition.eof"] = "true",
  ["statistics.interval.ms"] = 1000,
  ["topic.metadata.refresh.interval.ms"] = 10000,
  -- A partition that is resumed waits for the fetch in progress.
  ["fetch.wait.max.ms"] = 100,
  ["fetch.max.bytes"] = 2 * 1024 * 1024,
  ["queued.min.messages"] = C.KAFKA_QUEUE_MESSAGES,
  ["queued.max.messages.kbytes"] = C.KAFKA_QUEUE_BYTES / 1024,
  ["fetch.queue.backoff.ms"] = 10,
}
-- How long a revoked partition waits for its scripts, the source for leaving the group, and a forced shutdown for its
-- commits.
local HANDOVER_MS, LEAVING_MS, LAST_COMMIT_MS = 30000, 2000, 500
-- A member that has died holds its share for a session, and then the group rebalances. So another member is known to
-- live once a session has passed, and the group has been steady for this long.
local STEADY_MS = 2000
-- The process that has had all partitions waits this many times longer, so that it is the newcomer that gives way.
local INCUMBENT_PATIENCE = 3

---@class eddy.KafkaConsumer: eddy.Reader
---@field intake eddy.LoopIntake
---@field settings eddy.KafkaSettings
---@field group string
---@field defaults table
---@field handle any `struct kafka_consumer *`; false once it is closed
---@field cluster string its id
---@field is_reachable boolean the last survey had an answer from every leader
---@field is_closing boolean
---@field has_given_up boolean on commits
---@field private partitions eddy.KafkaPartition[] by number + 1
---@field private claimed integer how many of those a lookup has assigned to itself
---@field private serial integer of the last survey that was asked for
---@field private assigning integer[]|false the partitions of a rebalance that waits for the group's offsets
---@field package revoking eddy.KafkaPartition[]|false those of one that waits for their events in hand
---@field package handover eddy.Alarm|false
---@field has_assignment boolean
---@field private has_had_all boolean
---@field private shared_since number|false since when a loop with state has lacked some partitions
---@field private is_paused boolean
---@field private leaving eddy.Alarm|false
---@field private fault? string the latest that librdkafka has named
---@field private has_joined boolean
---@field private has_failed boolean
---@field private outage eddy.Outage
---@field private keepalives { service: eddy.Keepalive, work: eddy.Keepalive, io: eddy.Keepalive }
local Consumer = {}
Consumer.__index = Consumer

---@type table<eddy.KafkaConsumer, true>
local open_consumers = {}

---Whether it needs every partition, as a loop with state and a lookup do.
---@return boolean
function Consumer:needs_all() return self.intake.has_state or self.intake.own_id ~= nil end

---@return boolean
function Consumer:may_read() return not self.is_closing and (self.has_had_all or not self:needs_all()) end

---@private
---@param test fun(partition: eddy.KafkaPartition): any
---@param among? eddy.KafkaPartition[]
---@return boolean
function Consumer:any(test, among)
  for _, partition in ipairs(among or self.partitions) do
    if test(partition) then return true end
  end
  return false
end

---@private
function Consumer:end_revoking()
  for _, partition in
    ipairs(self.revoking --[[@as table]])
  do
    partition:unassign()
  end
  if self.handover then clock.clear(self.handover) end
  self.revoking, self.handover = false, false
  C.kafka_consumer_rebalance(self.handle)
end

---@private
function Consumer:end_leaving()
  self.leaving = false
  self.keepalives.work:set(false)
end

---Goes on with whatever has been waiting for the partitions.
function Consumer:review()
  if not self.handle then return end
  if self.revoking and not self:any(Partition.is_busy, self.revoking) then self:end_revoking() end
  if self.is_closing and not self:any(Partition.is_busy) then
    C.kafka_consumer_close(self.handle)
    self.handle, open_consumers[self] = false, nil
    -- Otherwise the group would wait a session for this member.
    self.keepalives.work:set(true)
    self.leaving = clock.alarm(self.has_assignment and LEAVING_MS or 0, self.end_leaving, self)
  end
  self.keepalives.service:set(not (self.is_closing or self.is_paused))
  -- The virtual clock stands still for real I/O, and so would never end the wait for the last commits.
  local is_virtual, is_ending = cell.is_virtual, self.has_failed or lifecycle.reached.release
  local is_loading = is_virtual and not self.is_closing and (not self.has_assignment or self:any(Partition.is_loading))
  self.keepalives.io:set(is_loading or not (is_virtual and is_ending) and self:any(Partition.is_committing))
end

---@private
function Consumer:review_partitions()
  for _, partition in ipairs(self.partitions) do
    partition:review()
  end
  self.intake.wake()
end

---@private
---@param count integer
function Consumer:add_partitions(count)
  for number = #self.partitions, count - 1 do
    self.partitions[number + 1] = Partition.new(self, number)
    self.intake.add_input(self.partitions[number + 1])
  end
end

---@private
function Consumer:ask_for_survey()
  self.serial = self.serial + 1
  local waits_for_others = self.settings.drains and not self:needs_all()
  local commits = waits_for_others and C.KAFKA_COMMITS_WHEN_STEADY or C.KAFKA_COMMITS_NEVER
  if self.assigning or waits_for_others and not self.has_joined then commits = C.KAFKA_COMMITS_ALWAYS end
  C.kafka_consumer_survey(self.handle, self.serial, commits)
end

---@private
---@return string
function Consumer:positions_space()
  return require("eddy.connectors.kafka.positions").space(self.intake.name, self.settings.topic, self.cluster)
end

---Waits.
---@param number integer
---@param position eddy.KafkaPosition
function Consumer:save_position(number, position)
  if not self.intake.has_durable_state then return end
  require("eddy.connectors.kafka.positions").save(self:positions_space(), number, position)
end

---@private
---@param numbers integer[]
---@param commits table<integer, number|false> the group's offsets
function Consumer:take_up(numbers, commits)
  local stored = self.intake.has_durable_state
      and require("eddy.connectors.kafka.positions").load(self:positions_space())
    or {}
  if not self.handle then return end
  for _, number in ipairs(numbers) do
    local partition = self.partitions[number + 1]
    -- A partition that was added later has only new messages.
    local offset = commits[number] or self.settings.starts_at_end and partition.first_end or -1
    partition:assign(stored[number] or { offset = offset, restarts = 0 }, commits[number])
  end
  C.kafka_consumer_rebalance(self.handle)
  for _, number in ipairs(numbers) do
    self.partitions[number + 1]:repeat_commit()
  end
  local has_all = not self:any(function(partition) return not partition.is_owned end)
  self.has_assignment, self.has_had_all = true, self.has_had_all or has_all
  self.shared_since = not has_all and (self.shared_since or clock.real())
  log.debug(("%s: the group has assigned partitions [%s]"):format(self.settings.address, table.concat(numbers, ", ")))
  self:review_partitions()
  self:review()
end

---@private
---@param survey any `struct kafka_survey *` with the group's offsets
function Consumer:begin_taking_up(survey)
  local numbers = self.assigning --[[@as integer[] ]]
  local commits = {}
  for _, number in ipairs(numbers) do
    -- The broker that has answered may not know of a new partition yet.
    if number >= survey.partition_count then return end
    commits[number] = survey.extents[number].committed >= 0 and survey.extents[number].committed
  end
  self.assigning = false
  self:ask_for_survey()
  service.work(function() self:take_up(numbers, commits) end, self, self.fail)
end

---@private
---@param numbers integer[]
function Consumer:on_assigned(numbers)
  for _, number in ipairs(numbers) do
    self:add_partitions(number + 1)
  end
  self.assigning = numbers
  self:ask_for_survey()
end

---@param self eddy.KafkaConsumer
local function end_handover(self)
  self.handover = false
  for _, partition in ipairs(self.revoking or {}) do
    partition:revoke()
  end
end

---@private
---@param numbers integer[]
---@param is_lost boolean
function Consumer:on_revoked(numbers, is_lost)
  local partitions = {}
  for place, number in ipairs(numbers) do
    partitions[place] = self.partitions[number + 1]
  end
  log.debug(("%s: the group has revoked partitions [%s]"):format(self.settings.address, table.concat(numbers, ", ")))
  self.revoking, self.shared_since = partitions, not is_lost and self.shared_since
  if self:needs_all() and not self.is_closing then return self:end_revoking() end
  for _, partition in ipairs(partitions) do
    partition[is_lost and "revoke" or "finish"](partition)
  end
  self.handover = clock.alarm(HANDOVER_MS, end_handover, self, true)
end

---@private
---@param steady_ms number
function Consumer:refuse_sharing(steady_ms)
  if not (self.intake.has_state and self.shared_since) or steady_ms < STEADY_MS then return end
  local patience_ms = (tonumber(os.getenv "KAFKA_SESSION_TIMEOUT_MS") or SESSION_MS) + STEADY_MS
  if clock.real() - self.shared_since < patience_ms * (self.has_had_all and INCUMBENT_PATIENCE or 1) then return end
  local text = "%s: another process reads it in group %s. This loop has state, and would see only part of each key's "
    .. "events. Start all of its processes with --cluster, or give this one another group"
  self:fail(errors.bare("invalid", text:format(self.settings.address, errors.show(self.group))))
end

---@private
---@param survey any `struct kafka_survey *` with ends
function Consumer:join(survey)
  self.has_joined, self.cluster = true, ffi.string(survey.cluster):gsub("%s", "_")
  for number, partition in ipairs(self.partitions) do
    partition.first_end = survey.extents[number - 1]["end"]
  end
  if self.settings.drains then self.intake.finish() end
  self:ask_for_survey()
  if self.intake.own_id then return end
  if self:any(function(partition) return not partition.has_ended end) then C.kafka_consumer_join(self.handle) end
end

---For a lookup: takes the partitions that it does not have yet.
---@private
function Consumer:claim_partitions()
  if self.assigning or self.claimed == #self.partitions then return end
  local numbers = {}
  for number = self.claimed, #self.partitions - 1 do
    numbers[#numbers + 1] = number
  end
  self.claimed = #self.partitions
  self:on_assigned(numbers)
end

---@private
---@param survey any `struct kafka_survey *`
function Consumer:on_survey(survey)
  local address, count = self.settings.address, survey.partition_count
  local cause = survey.is_missing and "the topic does not exist" or ffi.string(survey.fault)
  if survey.is_fatal or survey.is_missing and self.settings.drains then
    return self:fail(errors.bare("io", ("%s: %s"):format(address, cause)))
  end
  self.is_reachable = survey.has_ends
  if survey.has_ends then
    self.fault = nil
    self.outage:finish()
  elseif not self.is_closing then
    self.outage:note(not survey.is_missing and self.fault or cause)
  end
  if self.has_joined or survey.has_ends then self:add_partitions(count) end
  for number = 0, survey.has_ends and count - 1 or -1 do
    local extent = survey.extents[number]
    self.partitions[number + 1]:note_survey(extent["end"], survey.has_commits and extent.committed or nil)
  end
  if survey.has_ends and not self.has_joined then self:join(survey) end
  if self.assigning and survey.has_commits and survey.serial == self.serial then self:begin_taking_up(survey) end
  if self.has_joined and self.intake.own_id then self:claim_partitions() end
  self:refuse_sharing(survey.steady_ms)
  self:review_partitions()
end

---@param notice any `struct kafka_notice *`
---@return integer[]
local function numbers_of(notice)
  local numbers = {}
  for place = 1, notice.count do
    numbers[place] = notice.numbers[place - 1]
  end
  return numbers
end

---@private
---@param news integer
---@param notice any `struct kafka_notice *`
function Consumer:on_notice(news, notice)
  local partition = self.partitions[notice.partition + 1]
  if news == C.KAFKA_PIECE then return partition:receive(notice) end
  if news == C.KAFKA_LEFT and self.leaving then
    clock.clear(self.leaving)
    self:end_leaving()
  end
  if not self.handle then return end
  if news == C.KAFKA_COMMITTED then
    partition:note_committed(notice.offset)
  elseif news == C.KAFKA_UNCOMMITTED then
    if self.revoking then partition:revoke() end
  elseif news == C.KAFKA_ASSIGNED then
    self:on_assigned(numbers_of(notice))
  elseif news == C.KAFKA_REMOVED then
    partition:report_removed(notice.offset, notice.count)
  elseif news == C.KAFKA_RESTARTED then
    partition:restart(notice.offset)
  else
    self:on_revoked(numbers_of(notice), news == C.KAFKA_LOST)
  end
end

---@private
---@param news integer
---@param text string
function Consumer:on_text(news, text)
  local address = self.settings.address
  if not self.handle then return end
  -- A login that has worked may be refused for a while, as when a password is being changed.
  if news == C.BROKER_FATAL or news == C.BROKER_FAILED or news == C.BROKER_DENIED and not self.has_joined then
    return self:fail(errors.bare("io", ("%s: %s"):format(address, text)))
  end
  if news ~= C.BROKER_DEBUG then self.fault = text end
  if news == C.KAFKA_TROUBLE and self.is_reachable and not self.is_closing then
    return require("eddy.runtime.report").error(address .. " will be retried", errors.bare("io", text), "warn")
  end
  log.debug(("%s: %s"):format(address, text))
end

---@package
---@param news integer
---@param payload ffi.cdata*
function Consumer:hear(news, payload)
  if news <= C.KAFKA_TROUBLE then return self:on_text(news, messages.take_text(payload)) end
  if news ~= C.KAFKA_SURVEYED then
    self:on_notice(news, ffi.cast("struct kafka_notice *", payload))
  elseif self.handle then
    self:on_survey(ffi.cast("struct kafka_survey *", payload))
  end
  C.free(payload)
  self:review()
end

---@package
function Consumer:give_up_soon()
  self:review()
  clock.alarm(LAST_COMMIT_MS, function()
    self.has_given_up = true
    self:any(Partition.abandon_commit)
    self:review()
  end, nil, true)
end

---@param err eddy.Error
function Consumer:fail(err)
  if self.has_failed or lifecycle.caused(err) then return end
  self.has_failed = true
  self.intake.fail(err)
  self.intake.finish()
  self:give_up_soon()
  self:close()
end

function Consumer:pause()
  self.is_paused = true
  self:review()
end

function Consumer:resume()
  self.is_paused = false
  self:review()
end

---A reload may have given the loop state, or taken it away.
function Consumer:update() self:review_partitions() end

function Consumer:close()
  self.is_closing = true
  self:any(Partition.finish)
  self:review()
  self.intake.wake()
end

lifecycle.on("release", function()
  for consumer in pairs(open_consumers) do
    consumer:give_up_soon()
  end
end)

---Stands for the partitions until they are known, so that their absence is not taken for silence.
---@private
---@return eddy.Input
function Consumer:stand_in()
  local function poll() return (self.has_joined or self.is_closing) and contract.ENDED or contract.STALLED end
  return { name = self.settings.address, live = not self.settings.drains, defaults = self.defaults, poll = poll }
end

---@param intake eddy.LoopIntake
---@param settings eddy.KafkaSettings
---@return eddy.KafkaConsumer
function Consumer.open(intake, settings)
  local self = setmetatable({
    intake = intake,
    settings = settings,
    group = settings.group .. (intake.own_id and "-" .. intake.own_id or ""),
    defaults = lease.defaults(settings.address .. lease.POISON_SUFFIX),
    partitions = {},
    cluster = "",
    claimed = 0,
    serial = 0,
    assigning = false,
    revoking = false,
    handover = false,
    shared_since = false,
    leaving = false,
    outage = Outage.new(settings.address),
    keepalives = { service = Keepalive.new "service", work = Keepalive.new "work", io = Keepalive.new "io" },
  }, Consumer)
  ---@type table<string, string|number>, number
  local own, token = { ["group.id"] = self.group }, nil
  for name, value in pairs(PROPERTIES) do
    own[name] = value
  end
  self.handle = client.open(settings.address, own, function(properties, fault)
    token = cell.listen(function(news, payload)
      if news == C.BROKER_CLOSED then return cell.unlisten(token) end
      self:hear(news, payload)
    end)
    return C.kafka_consumer_open(properties, settings.topic, settings.decoder.handle, cell.handle, token, fault)
  end)
  open_consumers[self] = true
  intake.add_input(self:stand_in())
  self:ask_for_survey()
  self:review()
  return self
end

return Consumer
