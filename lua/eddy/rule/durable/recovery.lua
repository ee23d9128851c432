-- Brings what a rule's partitions hold back into its timeline, and into the cells that its keys are spread over.
local branches = require "eddy.rule.durable.remote_journal"
local message = require "eddy.value.message"
local native = require "eddy.rule.native"
local records = require "eddy.rule.durable.records"
local C = require("eddy.base.host").bind "rule/journal"

---@class eddy.StoredRecord: eddy.Recovered
---@field rank number its place among those of its kind

---@param one eddy.StoredRecord
---@param other eddy.StoredRecord
---@return boolean
local function precedes(one, other) return one.rank < other.rank end

---@param station eddy.RuleStation
---@param partitions table<integer, eddy.StoredRule>
---@return table<integer, eddy.StoredRecord[]> by_kind each in order
local function sort_out(station, partitions)
  local by_kind = { [C.RECORD_INSTANCE] = {}, [C.RECORD_SORTED] = {}, [C.RECORD_HELD] = {} }
  for part, stored in pairs(partitions) do
    for id, record in pairs(stored.records) do
      local head = records.head(record)
      local source = stored.sources[math.floor((head.source - 1) / C.JOURNAL_PARTS) + 1]
      -- A held event that some instances have seen was first in its line, though its record was made later.
      local rank = head.kind == C.RECORD_INSTANCE and head.number or head.number > 0 and 0 or id
      local number = station:source_number(source.name, source) + part
      table.insert(by_kind[head.kind], { record = record, source = number, key = "", rank = rank })
    end
  end
  for _, list in pairs(by_kind) do
    table.sort(list, precedes)
  end
  return by_kind
end

---Finds each record's key by the rule as it is now, as it will find those of the events to come.
---@param timeline eddy.Timeline
---@param by_kind table<integer, eddy.StoredRecord[]>
---@return table<eddy.Lane|false, table<integer, eddy.StoredRecord[]>> shares false stands for this cell
local function share_out(timeline, by_kind)
  local rule, spread = timeline.watches[1].rule, timeline.spread
  local shares = {} ---@type table
  for _, kind in ipairs { C.RECORD_HELD, C.RECORD_INSTANCE } do
    for _, each in ipairs(by_kind[kind]) do
      local event, id = records.open(each.record)
      local key, err = rule.key_of(event)
      if key == nil then
        timeline.engine.sink:fail(
          kind == C.RECORD_INSTANCE and rule.what,
          err or rule:key_error(event),
          event,
          each.source,
          id
        )
      else
        local lane = spread and spread:lane_of(key) or false ---@type any
        local share = shares[lane] or { [C.RECORD_HELD] = {}, [C.RECORD_INSTANCE] = {} }
        shares[lane], each.key = share, message.to_string(key)
        table.insert(share[kind], each)
      end
    end
  end
  return shares
end

---@param timeline eddy.Timeline
---@param sorted eddy.StoredRecord[]
local function sort_again(timeline, sorted)
  -- In order of time, since the rule may have less lateness now.
  table.sort(sorted, function(one, other)
    local time, other_time = records.head(one.record).time, records.head(other.record).time
    return time < other_time or time == other_time and one.rank < other.rank
  end)
  for _, each in ipairs(sorted) do
    local event, id = records.open(each.record)
    local packed_id, time = type(id) == "number" and id or message.to_string(id), records.head(each.record).time
    native.feed(timeline.engine.handle, each.source, message.to_string(event), packed_id, time)
    timeline:run()
  end
end

---For the fiber that drives the station.
---@param station eddy.RuleStation
---@param timeline eddy.Timeline
---@param partitions table<integer, eddy.StoredRule>
---@return integer count of instances
return function(station, timeline, partitions)
  local engine, spread, by_kind = timeline.engine, timeline.spread, sort_out(station, partitions)
  local latest, earliest_sorted = -math.huge, math.huge
  for _, stored in pairs(partitions) do
    latest = math.max(latest, stored.latest)
  end
  for _, each in ipairs(by_kind[C.RECORD_SORTED]) do
    earliest_sorted = math.min(earliest_sorted, records.head(each.record).time)
  end
  -- No deadline may fire ahead of an event that is yet to be put back.
  C.recover_clock(engine.handle, math.min(latest, earliest_sorted))
  timeline:run()
  local answers = {}
  for lane, share in pairs(share_out(timeline, by_kind)) do
    local held, instances = share[C.RECORD_HELD], share[C.RECORD_INSTANCE]
    if spread and lane then
      spread:send_now(lane)
      answers[#answers + 1] = branches.ask(spread, lane, "recover", held, instances)
    else
      engine.ledger:recover(held, instances)
    end
  end
  for _, answer in ipairs(answers) do
    answer:await()
  end
  sort_again(timeline, by_kind[C.RECORD_SORTED])
  C.recover_clock(engine.handle, latest)
  timeline:run()
  return #by_kind[C.RECORD_INSTANCE]
end
