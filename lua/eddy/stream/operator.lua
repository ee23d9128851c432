-- Operators are what a loop's `script` may hold besides scripts: rules, and whatever else keeps state over events in
-- order of time. This file has their interface, and what a loop sees of them all.
--
--   loop ──slices──> a set for each partition ──> timelines: seen before? ──> time stage ──> operator, or its shards
--                         └──> checkpoint: the operators' rows, the stages' rows and the positions, in one commit
--
-- An operator knows nothing of inputs, lateness, other cells, acknowledgements or the cluster.
local OperatorSet = require "eddy.stream.operator.set"
local Stage = require "eddy.stream.time"
local flow = require "eddy.flow"
local lifecycle = require "eddy.runtime.lifecycle"
local wait = require "eddy.runtime.wait"
local ENDED = require("eddy.stream.contract").ENDED

---What the user declared, such as a rule. Its `attach` calls `operator.attach`. A reload updates it in place.
---@class eddy.OperatorSpec: eddy.Attachable
---@field name string
---@field what string names it in messages and in the store
---@field module string the name of its eddy.OperatorKind
---@field timing eddy.Timing
---@field key? any specs share shards only if this is equal; with none there is one shard
---@field scheduler? string default: the loop's
---@field durable? boolean default: whether the loop's source is
---@field needed_fields? eddy.NeededFields all that it reads of an event, if that is known
---@field named_fields string[] the dotted paths in its options
---@field expected_fields? string[] dotted paths. If it never starts, those that no event had are named

---@class eddy.OperatorKind
---@field DECLARED_AS string the kind by which other cells find a spec in `declarations`. It begins its rows' keys
---@field STATE_NOUN string what a member's `counts[0]` counts, such as "live instance"
---@field SHARES? boolean one operator can run several specs
---@field SHOWS_EVENTS? boolean `eddy.event()` in its scripts describes one of the loop's events
---@field NEEDS_ONE_SHARD? boolean its results have an order across keys
---@field may_wait? fun(spec: any): boolean whether all later events may have to wait for the user's code
---@field new fun(members: eddy.OperatorMember[], context: eddy.OperatorContext): eddy.Operator
---@field open_shared_rows? fun(partition: eddy.StatePartition): eddy.SharedRows waits
---@field import? fun(timeline: eddy.Timeline, checkpoint: eddy.Checkpoint) converts an older format; may wait

---Looks after the rows that several operators or shards of one kind need, so that none of them can own those.
---@class eddy.SharedRows
---@field review fun(self: any, cuts: table<string, string|false>[]) may change the cuts before their commit

---@class eddy.OperatorMember
---@field spec eddy.OperatorSpec
---@field counts any `int32_t *`, for `counter_add` on any cell. [0]: what is live; [1]: above 0 once anything has begun
---@field has_partial_events? boolean events may still come that have only the `needed_fields` of some earlier moment
---@field is_retired boolean a reload has taken it away. What is live goes on, but no later event begins anything

---@class eddy.OperatorContext
---@field output eddy.OperatorOutput
---@field loop? string its name
---@field is_durable boolean
---@field shard integer from 0. Each shard is given every event, and keeps to its own keys (host/stream/shard.h)
---@field shard_count integer

---Where an operator's results and failures go. None of its methods waits.
---@class eddy.OperatorOutput
---@field origins eddy.Origins
---@field room eddy.Signal notified when it may no longer be full
---@field is_full fun(self: any): boolean the operator should then wait for `room`
---@field needs_times? boolean another loop reads the results, so each is to be written with its event time
---@field write fun(self: any, value: any, time?: number) raises if the value is not JSON
---@field takes_lines fun(self: any): boolean whether results may be given to `write_lines`, as plain JSON
---@field write_lines fun(self: any, lines: string|string.buffer, count: integer, times?: number|number[]) `lines` is a
---string if it `needs_times`
---@field fail fun(self: any, subject: string|false, err: eddy.Error, event, origin: integer, id: any, more?: table)
---`subject` is a format for the event's place, such as "the instance that %s started", or false if the event itself has
---failed. `more` has further fields of the failure's record
---@field on_change fun(self: any) the state or the next deadline has changed, other than within `take` or `advance`

---Runs one or more specs on one cell. The methods down to `close` may wait, and one at a time is called. `take` and
---`advance` return false if the end of the run has cut them off. stream/time/init.lua explains the clock and the floor.
---@class eddy.Operator
---@field take fun(self: any, events: ffi.cdata*, floor: number): boolean a `const struct timed_events *`
---@field advance fun(self: any, clock: number, floor: number): boolean infinity is the end of the input
---@field restore fun(self: any, state: eddy.StatePartition, wanted: table<integer, true>) first of all, if it is
---durable: reads the rows of the members with those numbers, and keeps what belongs to its shard
---@field cut fun(self: any): table<string, string|false>|eddy.Future its rows that have changed; false deletes one
---@field confirm fun(self: any) the last cut is committed
---@field refresh fun(self: any) a member has been retired
---@field close fun(self: any) drops its state with no result. What is stored stays
---@field next_deadline fun(self: any): number
---@field is_saturated fun(self: any): boolean it holds too much to take more, until its next `on_change`
---@field finish? fun(self: any): boolean the input has ended, though the clock may stay at the present. As `advance`
---@field abandon_input? fun(self: any) at a shutdown, `take` may leave the rest of its events
---@field earliest_result? fun(self: any, clock: number): number the least time of a result that it may yet give, if it
---has been advanced that far; default: the clock
---@field serve? fun(self: any, request: table): any answers what stream/operator/requests.lua sends it; may wait
---@field is_busy? fun(self: any): boolean events that it has been given may still begin something

---@class eddy.OperatorHost: eddy.LoopOperator, eddy.StateHolder
---@field private port eddy.OperatorPort
---@field private specs eddy.OperatorSpec[]|false
---@field package attached eddy.OperatorSpec[] since it was last opened
---@field private sets table<integer, eddy.OperatorSet> by partition; only 0 unless the source is partitioned
---@field private inputs table<eddy.TimedInput, { rank?: integer }> those that are open
---@field private is_partitioned boolean
---@field private taken_up eddy.Signal
local Host = {}
Host.__index = Host

-- A revoked input gives no signal.
local RECHECK_MS = 50

---@param port eddy.OperatorPort
---@return eddy.OperatorHost
local function new_host(port)
  return setmetatable({
    space = "the rules of " .. port.what,
    port = port,
    specs = false,
    attached = {},
    sets = {},
    inputs = {},
    is_partitioned = port:options().from.is_partitioned or false,
    taken_up = wait.signal(),
  }, Host)
end

---@private
---@param input eddy.Input
---@return eddy.OperatorSet?
function Host:set_of(input) return self.sets[self.is_partitioned and input.partition or 0] end

---@private
---@param number integer
function Host:add_set(number)
  local function open_inputs(stage)
    for input, each in pairs(self.inputs) do
      if not self.is_partitioned or input.partition == number then stage:open(input, each.rank) end
    end
  end
  self.sets[number] = OperatorSet.new(self.port, self.is_partitioned and number, open_inputs)
end

function Host:open()
  local is_first = not self.specs
  self.specs, self.attached = self.attached, {}
  if is_first and not self.is_partitioned then self:add_set(0) end
  for _, set in pairs(self.sets) do
    set:arrange(self.specs)
  end
  if is_first and self.is_partitioned then require("eddy.store.state").manage(self) end
end

---Partitions are read at different paces, so each keeps its own time, or the others would make its events late.
---@param numbers integer[]
function Host:take_up(numbers)
  flow.map(numbers, function(number)
    self:add_set(number)
    self.sets[number]:arrange(self.specs --[[@as table]])
    self.taken_up:notify()
    self.sets[number]:drive(self.port.wake, self.port)
  end)
end

---@param numbers integer[]
function Host:drop(numbers)
  flow.map(numbers, function(number)
    local set = self.sets[number]
    self.sets[number] = nil
    set:close()
  end)
end

---@param input eddy.TimedInput
---@param call fun(stage: eddy.TimeStage, input: eddy.TimedInput, argument: any) for each stage that the input feeds
---@param argument? any
function Host:each_stage(input, call, argument)
  local set = self:set_of(input)
  for _, timeline in ipairs(set and set.timelines or {}) do
    call(timeline.stage, input, argument)
  end
end

---@param input eddy.TimedInput
---@param rank? integer of events of equal time, the lower goes first
function Host:open_input(input, rank)
  if self.inputs[input] then return end
  self.inputs[input] = { rank = rank }
  self:each_stage(input, Stage.open, rank)
  local set = self:set_of(input)
  if set and not input.is_passive then set:on_input_open() end
end

---@param input eddy.TimedInput
---@param status eddy.PollStatus what it has just answered
function Host:note(input, status)
  if status ~= ENDED then self:open_input(input) end
  if status == ENDED then self.inputs[input] = nil end
  self:each_stage(input, Stage.note, status)
end

---@param slice eddy.Slice
function Host:take(slice)
  local input = slice.batch.input
  while not self:set_of(input) and not input.is_revoked do
    pcall(self.taken_up.wait, self.taken_up, "an operator", RECHECK_MS)
    if lifecycle.reached.release then return OperatorSet.fail_all(slice, lifecycle.cancellation()) end
  end
  local set = self:set_of(input)
  if not set or input.is_revoked then return end
  set:take(slice)
  -- The other partitions may keep the loop from ever being idle.
  if self.is_partitioned then set:review() end
end

---@return boolean # whether any of its operators is
function Host:is_durable()
  for _, spec in ipairs(self.specs or {}) do
    if require("eddy.stream.operator.grouping").is_durable(spec, self.port:options().from) then return true end
  end
  return false
end

---@param what string an operator spec's
---@return boolean # whether a reload has removed that spec, and some of its state is still live
function Host:is_finishing(what)
  for _, set in pairs(self.sets) do
    for _, timeline in ipairs(set.timelines) do
      for _, member in ipairs(timeline.members) do
        if member.is_retired and member.spec.what == what and member.counts[0] > 0 then return true end
      end
    end
  end
  return false
end

function Host:on_idle()
  for _, set in pairs(self.sets) do
    set:review()
  end
end

function Host:on_room()
  for _, set in pairs(self.sets) do
    set.room:notify()
  end
end

function Host:on_input_lost()
  for _, set in pairs(self.sets) do
    set:flush()
  end
end

---@param is_pushed_to boolean
function Host:on_input_end(is_pushed_to)
  -- Another process may always send more to a partition.
  if not self.is_partitioned then self.sets[0]:on_input_end(is_pushed_to) end
end

---Every input that feeds the partition has ended, though another process may yet bring a new one.
---@param number integer
---@param ending eddy.UpstreamsEnd
function Host:on_upstreams_end(number, ending)
  if self.sets[number] then self.sets[number]:pull_soon("on_upstreams_end", ending) end
end

return {
  ---@param spec eddy.OperatorSpec
  ---@param loop eddy.Loop
  attach = function(spec, loop) table.insert(loop:operator_from(new_host).attached, spec) end,
}
