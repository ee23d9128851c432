-- The durable side of a set of operators. It makes one *checkpoint* at a time, of all that has happened since the last:
--
--   cut, between two batches ──> results and failures are synced ──> commit ──> acknowledgements, and calls return
--
-- So whatever a crash interrupts, the store shows one moment of the input, none of whose results is lost. Its rows:
--
--   "c"              the format, the origins that events' numbers stand for, and each timeline's id and members
--   "s" an id "/"    that timeline's: the rows of its stage ("t...") and of its seen events ("p...", "m...")
--   "results"...     those that other loops have yet to take, as its `tap` keeps them
--   all others       the operators' own
local GroupCommit = require "eddy.runtime.group_commit"
local clock = require "eddy.runtime.clock"
local errors = require "eddy.base.errors"
local future = require "eddy.runtime.future"
local lifecycle = require "eddy.runtime.lifecycle"
local message = require "eddy.value.message"
local state = require "eddy.store.state"
local wait = require "eddy.runtime.wait"

local FORMAT = 2
-- Twice the time for which live events are sorted by default.
local LONGEST_ACK_DELAY_MS = 2000

---@class eddy.Checkpoint: eddy.SettleGate
---@field partition eddy.StatePartition
---@field set eddy.OperatorSet
---@field private dormant table<integer, string[]> the members of each stored timeline that none goes on from yet
---@field private reported table<integer, true> those of them that the log has named, in any run
---@field private stored table<eddy.Timeline, { id: integer, keys: table<string, true> }>
---@field private shared table<eddy.OperatorKind, eddy.SharedRows>
---@field private last_id integer
---@field private header string|false as last stored; false if it is out of date
---@field private origin_count integer in that
---@field private acks any[] the five arguments of each `settle` that waits for the next commit
---@field private last_ack_at number by the steady clock, when the last of those was added
---@field private ack_alarm eddy.Alarm|false
---@field private has_output boolean results or failures have been written since the last cut
---@field private has_deferred boolean an event that was taken in has gone back to its input
---@field private settled "own"|"all"|nil see `forget_settled`
---@field private is_over boolean nothing more is stored
---@field private rounds eddy.GroupCommit
---@field private round_ended eddy.Signal
local Checkpoint = {}
Checkpoint.__index = Checkpoint

---Reads the header, and gives the set its origins. Waits.
---@param set eddy.OperatorSet
---@return eddy.Checkpoint
function Checkpoint.open(set)
  local partition = state.open(set.port.what, set.partition or 0)
  local packed = partition:get "c"
  local header = packed and message.from_string(packed)
    or { format = FORMAT, origins = {}, timelines = {}, last_id = 0 }
  if header.format ~= FORMAT then
    errors.raise("invalid", "it has format %s, and this eddy reads format %d; use a newer eddy", header.format, FORMAT)
  end
  set:restore_origins(header.origins)
  local self = setmetatable({
    set = set,
    partition = partition,
    dormant = {},
    reported = {},
    stored = {},
    shared = {},
    last_id = header.last_id,
    header = false,
    origin_count = 0,
    acks = {},
    last_ack_at = 0,
    ack_alarm = false,
    has_output = false,
    has_deferred = false,
    is_over = false,
    round_ended = wait.signal(),
  }, Checkpoint)
  for _, timeline in ipairs(header.timelines) do
    self.dormant[timeline.id], self.reported[timeline.id] = timeline.members, timeline.is_reported
  end
  self.rounds = GroupCommit.new(self.run_round, self)
  return self
end

---@param spec eddy.OperatorSpec
---@return integer? id of the stored timeline that it was in
function Checkpoint:stored_id_of(spec)
  for id, members in pairs(self.dormant) do
    for _, what in ipairs(members) do
      if what == spec.what then return id end
    end
  end
end

---@private
---@param timeline eddy.Timeline
---@param rows table<string, string|false>
---@param into table<string, string|false>
function Checkpoint:add_own_rows(timeline, rows, into)
  local stored = self.stored[timeline]
  local prefix = ("s%d/"):format(stored.id)
  for key, value in pairs(rows) do
    into[prefix .. key], stored.keys[key] = value, value and true or nil
  end
end

---@private
---@param rows table<string, string|false> gains the header, if that has changed
function Checkpoint:add_header(rows)
  local origins, timelines = self.set.origins.list, {}
  if self.header and #origins == self.origin_count then return end
  for id, members in pairs(self.dormant) do
    timelines[#timelines + 1] = { id = id, members = members, is_reported = self.reported[id] }
  end
  for timeline, stored in pairs(self.stored) do
    timelines[#timelines + 1] = { id = stored.id, members = timeline:active_members() }
  end
  self.header = message.to_string { format = FORMAT, origins = origins, timelines = timelines, last_id = self.last_id }
  rows.c, self.origin_count = self.header, #origins
end

---@private
---@param timeline eddy.Timeline
---@param rows table<string, string|false> gains those of its stage and its seen events
function Checkpoint:cut_timeline(timeline, rows)
  self:add_own_rows(timeline, require("eddy.runtime.memory").grant(timeline.stage.cut, timeline.stage), rows)
  self:add_own_rows(timeline, (timeline.seen --[[@as eddy.SeenEvents]]):cut(self.settled), rows)
end

---Commits rows with the header, outside a checkpoint, for a conversion. What was just put elsewhere goes with them.
---@param rows table<string, string|false>
---@param timeline? eddy.Timeline a new one, whose stage and seen events are to be stored too
function Checkpoint:commit_now(rows, timeline)
  if timeline then self:cut_timeline(timeline, rows) end
  self:add_header(rows)
  self:commit { rows }
end

---@private
---@param timeline eddy.Timeline a new one
---@param rows table<string, string|false> gains what it copies from a stored timeline that another has taken over
function Checkpoint:restore_time(timeline, rows)
  local id, own = timeline.stored_id, {}
  local prefix = id and ("s%d/"):format(id)
  for key, value in pairs(prefix and self.partition:list(prefix, prefix .. "\255") or {}) do
    own[key:sub(#prefix + 1)] = value
  end
  local takes_over = id and self.dormant[id] ~= nil
  self.last_id = self.last_id + (takes_over and 0 or 1)
  self.stored[timeline] = { id = takes_over and id or self.last_id, keys = {} }
  self:add_own_rows(timeline, own, takes_over and {} or rows)
  if not id then return end
  self.dormant[id] = nil
  timeline.stage:restore(own);
  (timeline.seen --[[@as eddy.SeenEvents]]):restore(own)
end

---Says once which stored state the app has no operator for, since it gives no result meanwhile.
---@private
function Checkpoint:report_dormant()
  for id, members in pairs(self.dormant) do
    if not self.reported[id] and members[1] then
      local text = "%s no longer has %s; whatever that had open stays in the store until its name is back"
      require("eddy.runtime.log").warn(text:format(self.set.port.what, table.concat(members, " and ")))
      self.reported[id] = true
    end
  end
end

---Gives new timelines their stored state. For the fiber that drives the set, also after a reload that added none.
---@param added eddy.Timeline[]
function Checkpoint:restore(added)
  local is_live, is_added, rows = {}, {}, {}
  for _, timeline in ipairs(added) do
    is_added[timeline] = timeline.is_durable
    if timeline.is_durable then self:restore_time(timeline, rows) end
  end
  for _, timeline in ipairs(self.set.timelines) do
    for _, member in ipairs(timeline.is_durable and not is_added[timeline] and timeline.members or {}) do
      is_live[member.spec.what] = true
    end
  end
  self.header = false
  self:report_dormant()
  if next(rows) then self:commit_now(rows) end
  for _, timeline in ipairs(added) do
    local wanted = {}
    for number, member in ipairs(timeline.members) do
      wanted[number] = not is_live[member.spec.what] or nil
    end
    local kind = timeline.kind
    if timeline.is_durable and kind.import then kind.import(timeline, self) end
    if timeline.is_durable and kind.open_shared_rows then
      self.shared[kind] = self.shared[kind] or kind.open_shared_rows(self.partition)
    end
    if timeline.is_durable then timeline.operator:restore(self.partition, wanted) end
    for number in pairs(wanted) do
      local member = timeline.members[number]
      local text = ("%s of %s: recovered "):format(member.spec.what, self.set.port.what)
      local count = member.counts[0]
      if count > 0 then require("eddy.runtime.log").info(text .. errors.count(count, timeline.kind.STATE_NOUN)) end
    end
  end
end

---Something has changed, and is to be in the next checkpoint.
function Checkpoint:request()
  if not self.is_over then self.rounds:request() end
end

function Checkpoint:note_output()
  self.has_output = true
  self:request()
end

---Has the slice's events acknowledged only after the checkpoint that covers them.
---@param slice eddy.Slice
function Checkpoint:hold_back(slice)
  if self.settled == "all" then self.settled = nil end
  if slice.batch.input.settles then slice:settle_through(self) end
end

function Checkpoint:settle(batch, first, count, outcome, detail)
  self.has_deferred = self.has_deferred or outcome == "deferred"
  if outcome == "deferred" then return batch:settle(first, count, outcome, detail) end
  if outcome == "released" or self.is_over then return batch:settle(first, count, "released") end
  local acks, last = self.acks, #self.acks
  acks[last + 1], acks[last + 2], acks[last + 3], acks[last + 4] = batch, first, count, outcome
  acks[last + 5], self.last_ack_at = detail or false, clock.steady()
  self:request()
end

---Every acknowledgement of this run is safe, so its events need not be recognised again.
---@param is_drained boolean the sources have ended, so neither do those of earlier runs
function Checkpoint:forget_settled(is_drained)
  self.settled = is_drained and "all" or self.settled or not self.has_deferred and "own" or nil
  self:request()
end

---@private
---@return boolean # whether a durable stage has events that it sorts only for its default moment
function Checkpoint:is_sorting_briefly()
  for _, timeline in ipairs(self.set.timelines) do
    local stage = timeline.stage
    if timeline.is_durable and not stage.timing.lateness and stage:count() > 0 then return true end
  end
  return false
end

---@private
function Checkpoint:ring()
  self.ack_alarm = false
  self:request()
end

---Leaves one message's acknowledgement to a later checkpoint while the last events are being sorted. So whoever finds
---the queue empty knows that the operators have acted on all of it.
---@private
---@param acks any[] loses that message
function Checkpoint:delay_last_ack(acks)
  local at, due = #acks - 4, self.last_ack_at + LONGEST_ACK_DELAY_MS
  local input = acks[at] and acks[at].input
  if not (input and input.live and input.settles == "lease" and acks[at + 3] == "done") then return end
  if self.set.partition or lifecycle.reached.drain or clock.steady() >= due or not self:is_sorting_briefly() then
    return
  end
  acks[at + 2] = acks[at + 2] - 1
  self.acks = { acks[at], acks[at + 1] + acks[at + 2], 1, acks[at + 3], acks[at + 4] }
  for place = acks[at + 2] == 0 and at + 4 or 0, at, -1 do
    acks[place] = nil
  end
  self.ack_alarm = self.ack_alarm or clock.alarm_at(due, self.ring, self, true)
end

---@private
---@param cuts any[] gains each operator's rows or their future, and last the checkpoint's own
---@param covered table gains the acknowledgements and the timelines that it covers
function Checkpoint:cut(cuts, covered)
  local rows = {}
  for _, timeline in ipairs(self.set.timelines) do
    if timeline.is_durable then
      if not timeline:take_pending() then error(lifecycle.cancellation()) end
      covered[timeline], cuts[#cuts + 1] = { is_spent = timeline:is_spent() }, timeline.operator:cut()
    end
  end
  for timeline, stored in pairs(self.stored) do
    if #timeline:active_members() == 0 then
      for key in pairs(stored.keys) do
        rows[("s%d/%s"):format(stored.id, key)] = false
      end
      self.stored[timeline], self.header = nil, false
    else
      self:cut_timeline(timeline, rows)
    end
  end
  covered.tap = self.set.tap
  if covered.tap then covered.tap:cut() end
  self:add_header(rows)
  cuts[#cuts + 1], covered.acks, self.acks = rows, self.acks, {}
  self:delay_last_ack(covered.acks)
end

---@param start fun(callback: fun(err?: eddy.Error))
---@return eddy.Error?
local function await_callback(start)
  local answer = future.pending()
  start(function(err) future.succeed(answer, err) end)
  return answer:await()
end

---@private
---@param cuts table<string, string|false>[]
function Checkpoint:commit(cuts)
  for _, rows in ipairs(cuts) do
    for key, value in pairs(rows) do
      self.partition:put(key, value or nil)
      -- The store has its own copy, and this one would count towards the memory limit until the commit ends.
      rows[key] = nil
    end
  end
  local err = await_callback(function(callback) self.partition:when_committed(callback) end)
  if err then error(err) end
end

---@private
---@param covered table
function Checkpoint:store(covered)
  local set, cuts = self.set, {}
  set:drive(self.cut, self, cuts, covered)
  for place, cut in ipairs(cuts) do
    if future.is(cut) then cuts[place] = cut:await() end
  end
  if covered.tap then cuts[#cuts + 1] = covered.tap:seal() end
  if self.has_output then
    self.has_output = false
    local err = await_callback(function(callback) set.port:when_synced(callback) end)
    -- The sink has reported it, and the run is ending.
    if err then error(lifecycle.ending_error(err.kind, err.message)) end
  end
  for _, shared in pairs(self.shared) do
    shared:review(cuts)
  end
  self:commit(cuts)
  if covered.tap then covered.tap:confirm() end
  for _, timeline in ipairs(set.timelines) do
    if covered[timeline] then timeline.operator:confirm() end
    if covered[timeline] and covered[timeline].is_spent then set:drive(set.remove, set, timeline) end
  end
end

---@param acks any[]
---@param is_stored boolean
local function pass_on(acks, is_stored)
  for at = 1, #acks, 5 do
    acks[at]:settle(acks[at + 1], acks[at + 2], is_stored and acks[at + 3] or "released", acks[at + 4] or nil)
  end
end

---@private
function Checkpoint:run_round()
  local covered, ok, err = {}, true, nil
  if not self.is_over then
    ok, err = xpcall(self.store, errors.capture, self, covered)
  end
  pass_on(covered.acks or {}, ok)
  if not ok then
    self:give_up()
    err = errors.capture(err)
    -- After a refusal the partition is another process's.
    if state.is_refusal(err) then
      pcall(self.set.discard, self.set)
    elseif not lifecycle.caused(err) then
      lifecycle.abort(self.set.port.what .. ": the state of its rules cannot be stored", err)
    end
  end
  self.round_ended:notify()
end

---@private
function Checkpoint:give_up()
  local acks = self.acks
  self.is_over, self.acks = true, {}
  pass_on(acks, false)
end

---Waits until all that has happened so far is committed, or never will be.
---@return boolean is_committed
function Checkpoint:await_commit()
  for _ = 1, self.is_over and 0 or self.rounds:is_busy() and 2 or 1 do
    self:request()
    if self.rounds:is_busy() then self.round_ended:wait "a checkpoint" end
  end
  return not self.is_over
end

---Makes a last checkpoint. Waits.
function Checkpoint:close()
  self:await_commit()
  self:give_up()
  while self.rounds:is_busy() do
    self.round_ended:wait "a checkpoint"
  end
  -- What it had to commit, it has, or has been refused.
  pcall(self.partition.close, self.partition)
end

return Checkpoint
