-- Polls a loop's inputs for its time stages, and tells them each answer. It reads the input that has come least far, so
-- that none is outrun and little has to be held.
--
-- A *review* weighs every input. So that thousands of files do not take quadratic time, a review of many inputs serves
-- for several polls, which go down its list.
local contract = require "eddy.stream.contract"

local READY, EMPTY, LOADING, STALLED, ENDED =
  contract.READY, contract.EMPTY, contract.LOADING, contract.STALLED, contract.ENDED
local huge = math.huge
-- A rank is the place of the input's source, and then the input's own among those that the loop has had.
local RANKS_PER_SOURCE = 2 ^ 20
local INPUTS_PER_POLL = require("eddy.stream.time").INPUTS_PER_CHANGE

---@class eddy.StageHost
---@field open_input fun(self: any, input: eddy.TimedInput, rank: integer)
---@field note fun(self: any, input: eddy.TimedInput, status: eddy.PollStatus)
---@field each_stage fun(self: any, input: eddy.TimedInput, call: function, argument: any) those that the input feeds

---An open source that combines no others.
---@class eddy.MergedSource
---@field source eddy.LoopSource
---@field inputs eddy.Merge
---@field is_closed? boolean

---@class eddy.MergeEntry
---@field key eddy.TimedInput|eddy.Merge
---@field input eddy.TimedInput
---@field group eddy.Merge|false that of its source; false if it stands in for inputs that are yet to be added
---@field rank integer
---@field need number the least is polled first
---@field is_wanted boolean
---@field has_time? boolean a stage goes by its events' own times
---@field round integer the last in which its source had it

---@class eddy.TimeMerge
---@field note fun(input: eddy.TimedInput, status: eddy.PollStatus) tells the stages how an input has answered
---@field private host eddy.StageHost
---@field private entries eddy.MergeEntry[] in order of need
---@field private entry_of table<eddy.TimedInput|eddy.Merge, eddy.MergeEntry>
---@field private ended table<eddy.TimedInput, true> since the last review
---@field private changes integer the inlet's, at that review
---@field private place integer of the entry to poll next
---@field private polls integer that have given something since that review
---@field private least_passed number the least need among the entries before `place`
---@field private added integer
---@field private round integer
---@field private goes_by_time boolean
local TimeMerge = {}
TimeMerge.__index = TimeMerge

---@param stage eddy.TimeStage
---@param input eddy.TimedInput one that passes on the events of other inputs, which are the ones that count
local function note_upstreams(stage, input) stage:note_upstreams(input.upstreams) end

---@param host eddy.StageHost
---@return eddy.TimeMerge
function TimeMerge.new(host)
  local function note(input, status)
    if input.upstreams then return host:each_stage(input, note_upstreams) end
    host:note(input, status)
  end
  local self = { note = note, host = host, entries = {}, entry_of = {}, added = 0, round = 0, goes_by_time = false }
  self.ended, self.changes, self.place, self.polls, self.least_passed = {}, -1, 1, 0, huge
  return setmetatable(self, TimeMerge)
end

---@private
---@param key eddy.TimedInput|eddy.Merge
---@param place integer of its source
---@param group eddy.Merge|false
---@return eddy.MergeEntry
function TimeMerge:entry_for(key, place, group)
  local entry = self.entry_of[key]
  if not entry then
    self.added = self.added + 1
    local rank = math.min(place, 2000) * RANKS_PER_SOURCE + self.added % RANKS_PER_SOURCE
    local input = key --[[@as eddy.TimedInput]]
    entry = { key = key, input = input, group = group, rank = rank, need = -huge, is_wanted = true, round = 0 }
    self.entry_of[key], self.entries[#self.entries + 1] = entry, entry
  end
  entry.round = self.round
  return entry
end

---@param stage eddy.TimeStage
---@param input eddy.TimedInput
---@param entry eddy.MergeEntry
local function ask_stage(stage, input, entry)
  local need, is_wanted = stage:need_of(input)
  -- Times of arrival cannot be compared with events' own, which matter more.
  if stage.timing.time and not entry.has_time then
    entry.need, entry.has_time = huge, true
  end
  if stage.timing.time or not entry.has_time then entry.need = math.min(entry.need, need) end
  entry.is_wanted = entry.is_wanted or is_wanted
end

---Finds how much its stages need the input.
---@private
---@param entry eddy.MergeEntry
function TimeMerge:weigh(entry)
  local input = entry.input
  entry.need, entry.is_wanted, entry.has_time = huge, false, false
  self.host:open_input(input, entry.rank)
  self.host:each_stage(input, ask_stage, entry)
  -- Whoever waits for a reply cannot be left in the source.
  if input.settles == "reply" then entry.need = -huge end
  entry.is_wanted = entry.is_wanted or input.settles == "reply" or input.is_chained or entry.need == huge
  self.goes_by_time = self.goes_by_time or entry.has_time or input.is_chained or contract.is_real_time(input)
end

---A source that may yet add inputs holds the clock as an input would: for good if it is at rest, and as a silent one if
---it is live and has none.
---@private
---@param place integer
---@param open eddy.MergedSource
function TimeMerge:stand_in_for(place, open)
  local group, source = open.inputs, open.source
  if group.is_finished or source.live and group.parts[1] then return end
  local entry = self:entry_for(group, place, false)
  if entry.input == group then
    entry.input = { name = source.name } --[[@as table]]
  end
  self.note(entry.input, source.live and EMPTY or LOADING)
end

---@param one eddy.MergeEntry
---@param other eddy.MergeEntry
---@return boolean
local function goes_first(one, other) return one.need < other.need or one.need == other.need and one.rank < other.rank end

---Finds the inputs that have been added or removed, and puts all in order of need.
---@private
---@param sources eddy.MergedSource[]
function TimeMerge:review(sources)
  self.round, self.goes_by_time = self.round + 1, false
  for place, open in ipairs(sources) do
    if next(self.ended) then open.inputs:remove(self.ended) end
    -- A partition's stages are its own, so there is nothing to choose between partitions.
    if not open.is_closed and not open.source.is_partitioned then
      for _, input in ipairs(open.inputs.parts) do
        self:weigh(self:entry_for(input --[[@as eddy.TimedInput]], place, open.inputs))
      end
      self:stand_in_for(place, open)
    end
  end
  local entries, kept, is_sorted = self.entries, 0, true
  for at = 1, #entries do
    local entry = entries[at]
    entries[at] = nil
    if entry.round == self.round then
      is_sorted = is_sorted and not (kept > 0 and goes_first(entry, entries[kept]))
      entries[kept + 1], kept = entry, kept + 1
    else
      self:forget(entry)
    end
  end
  if not is_sorted then table.sort(entries, goes_first) end
  self.ended, self.place, self.polls, self.least_passed = next(self.ended) and {} or self.ended, 1, 0, huge
end

---@private
---@param entry eddy.MergeEntry
function TimeMerge:forget(entry)
  self.entry_of[entry.key] = nil
  self.note(entry.input, ENDED)
end

---Weighs the entry that was polled last, and passes on if another is needed more.
---@private
---@return boolean is_due a review is
function TimeMerge:go_on()
  local entries = self.entries
  local entry, following = entries[self.place], entries[self.place + 1]
  if #entries < INPUTS_PER_POLL or not following then return true end
  if not self.goes_by_time then return self.polls * INPUTS_PER_POLL >= #entries end
  if not self.ended[entry.input] then self:weigh(entry) end
  if self.ended[entry.input] or entry.need > following.need or not entry.is_wanted then
    self.least_passed = math.min(self.least_passed, self.ended[entry.input] and huge or entry.need)
    self.place, entry = self.place + 1, following
  end
  return self.least_passed < entry.need and self.polls * INPUTS_PER_POLL >= #entries
end

---@private
---@return eddy.PollStatus?, eddy.Batch?, integer? # nothing if it is to be called again, as when an input has ended
function TimeMerge:poll_by_time()
  local lack, first = EMPTY, self.place
  for place = first, #self.entries do
    local entry = self.entries[place]
    local input = entry.input
    self.place = place
    if entry.group and entry.is_wanted then
      local status, batch, count = input:poll()
      self.note(input, status)
      self.polls, self.ended[input] = self.polls + (status == READY and 1 or 0), status == ENDED or nil
      if status == ENDED then return end
      -- Waiting for a file keeps the order of reading the same in every run.
      if status == READY or status == LOADING and not (input.live or input.is_chained) then
        return status, batch, count
      end
      lack = (status == LOADING or status == STALLED and lack == EMPTY) and status or lack
    end
    self.least_passed = math.min(self.least_passed, entry.need)
  end
  return first == 1 and lack or nil
end

---The loop has been stopped, which is not silence.
function TimeMerge:pause()
  for _, entry in ipairs(self.entries) do
    if not self.ended[entry.input] then self.note(entry.input, STALLED) end
  end
end

---@param plain eddy.Merge what a script would poll
---@param sources eddy.MergedSource[] those that it combines
---@param changes integer rises whenever they may have gained or lost an input, other than by its end
---@return eddy.PollStatus, eddy.Batch?, integer?
function TimeMerge:poll(plain, sources, changes)
  local status, batch, count
  repeat
    if changes ~= self.changes or self:go_on() then self:review(sources) end
    self.changes = changes
    if self.goes_by_time then
      status, batch, count = self:poll_by_time()
    else
      self.polls = self.polls + 1
      status, batch, count = plain:poll(self.note)
    end
  until status
  ---@cast status -nil
  return status, batch, count
end

return TimeMerge
