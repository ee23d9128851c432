-- Polls a loop's inputs for its time stages, and tells them each answer. It reads the input that has come least far, so
-- that none is outrun and little has to be held.
local contract = require "eddy.stream.contract"

local READY, EMPTY, LOADING, STALLED, ENDED =
  contract.READY, contract.EMPTY, contract.LOADING, contract.STALLED, contract.ENDED
local huge = math.huge
-- A rank is the place of the input's source, and then the input's own among those that the loop has had.
local RANKS_PER_SOURCE = 2 ^ 20

---@class eddy.StageHost
---@field open_input fun(self: any, input: eddy.Input, rank: integer)
---@field note fun(self: any, input: eddy.Input, status: eddy.PollStatus)
---@field each_stage fun(self: any, input: eddy.Input, call: function, argument: any) those that the input feeds

---An open source that combines no others.
---@class eddy.MergedSource
---@field source eddy.Source
---@field inputs eddy.Merge
---@field is_closed? boolean

---@class eddy.MergeEntry
---@field key eddy.Input|eddy.Merge
---@field input eddy.Input
---@field group eddy.Merge|false that of its source; false if it stands in for inputs that are yet to be added
---@field rank integer
---@field need number the least is polled first
---@field is_wanted boolean
---@field has_time? boolean a stage goes by its events' own times
---@field round integer the last in which its source had it

---@class eddy.TimeMerge
---@field note fun(input: eddy.Input, status: eddy.PollStatus) tells the stages how an input has answered
---@field private host eddy.StageHost
---@field private entries eddy.MergeEntry[] in order of need
---@field private entry_of table<eddy.Input|eddy.Merge, eddy.MergeEntry>
---@field private added integer
---@field private round integer
---@field private goes_by_time boolean
local TimeMerge = {}
TimeMerge.__index = TimeMerge

---@param stage eddy.TimeStage
---@param input eddy.Input one that passes on the events of other inputs, which are the ones that count
local function note_upstreams(stage, input)
  for _, upstream in ipairs(input.upstreams) do
    stage:note_sample(upstream)
    stage:note(upstream, upstream.status)
  end
end

---@param host eddy.StageHost
---@return eddy.TimeMerge
function TimeMerge.new(host)
  local function note(input, status)
    if input.upstreams then return host:each_stage(input, note_upstreams) end
    host:note(input, status)
  end
  local self = { note = note, host = host, entries = {}, entry_of = {}, added = 0, round = 0, goes_by_time = false }
  return setmetatable(self, TimeMerge)
end

---@private
---@param key eddy.Input|eddy.Merge
---@param place integer of its source
---@param group eddy.Merge|false
---@return eddy.MergeEntry
function TimeMerge:entry_for(key, place, group)
  local entry = self.entry_of[key]
  if not entry then
    self.added = self.added + 1
    local rank = math.min(place, 2000) * RANKS_PER_SOURCE + self.added % RANKS_PER_SOURCE
    entry = { key = key, input = key, group = group, rank = rank, need = -huge, is_wanted = true, round = 0 }
    self.entry_of[key], self.entries[#self.entries + 1] = entry, entry
  end
  entry.round = self.round
  return entry
end

---@param stage eddy.TimeStage
---@param input eddy.Input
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
  if entry.input == group then entry.input = { name = source.name } end
  self.note(entry.input, source.live and EMPTY or LOADING)
end

---Finds the inputs that have been added or removed, and puts all in order of need.
---@private
---@param sources eddy.MergedSource[]
function TimeMerge:review(sources)
  self.round, self.goes_by_time = self.round + 1, false
  for place, open in ipairs(sources) do
    -- A partition's stages are its own, so there is nothing to choose between partitions.
    if not open.is_closed and not open.source.is_partitioned then
      for _, input in ipairs(open.inputs.parts) do
        self:weigh(self:entry_for(input, place, open.inputs))
      end
      self:stand_in_for(place, open)
    end
  end
  -- The order is nearly that of the last round, so sorting by insertion takes one pass.
  local entries, kept = self.entries, 0
  for at = 1, #entries do
    local entry, place = entries[at], kept + 1
    entries[at] = nil
    if entry.round == self.round then
      while place > 1 and entries[place - 1].need > entry.need do
        entries[place], place = entries[place - 1], place - 1
      end
      entries[place], kept = entry, kept + 1
    else
      self:forget(entry)
    end
  end
end

---@private
---@param entry eddy.MergeEntry
function TimeMerge:forget(entry)
  self.entry_of[entry.key] = nil
  self.note(entry.input, ENDED)
end

---@private
---@return eddy.PollStatus?, eddy.Batch?, integer? # nothing if an input has ended, which may change what is needed
function TimeMerge:poll_by_time()
  local lack = EMPTY
  for _, entry in ipairs(self.entries) do
    local input, group = entry.input, entry.group
    if group and entry.is_wanted then
      local status, batch, count = input:poll()
      if status == ENDED then return group:remove(input) end
      self.note(input, status)
      -- Waiting for a file keeps the order of reading the same in every run.
      if status == READY or status == LOADING and not (input.live or input.is_chained) then
        return status, batch, count
      end
      lack = (status == LOADING or status == STALLED and lack == EMPTY) and status or lack
    end
  end
  return lack
end

---The loop has been stopped, which is not silence.
function TimeMerge:pause()
  for _, entry in ipairs(self.entries) do
    self.note(entry.input, STALLED)
  end
end

---@param plain eddy.Merge what a script would poll
---@param sources eddy.MergedSource[] those that it combines
---@return eddy.PollStatus, eddy.Batch?, integer?
function TimeMerge:poll(plain, sources)
  local status, batch, count
  repeat
    self:review(sources)
    if self.goes_by_time then
      status, batch, count = self:poll_by_time()
    else
      status, batch, count = plain:poll(self.note)
    end
  until status
  return status, batch, count
end

return TimeMerge
