-- The journal of one engine (host/rule/journal.h), on that engine's cell: cuts it, and brings instances back from it.
local Replay = require "eddy.rule.durable.replay"
local calls = require "eddy.rule.durable.calls"
local ffi = require "ffi"
local fiber = require "eddy.runtime.fiber"
local future = require "eddy.runtime.future"
local instance = require "eddy.rule.instance"
local lifecycle = require "eddy.runtime.lifecycle"
local native = require "eddy.rule.native"
local records = require "eddy.rule.durable.records"
local C = require("eddy.base.host").bind("rule/journal", "base/counter")

---What a cut gives.
---@class eddy.JournalCut
---@field logs table<integer, string> by partition, for those that have changed or are to be replaced
---@field live_bytes table<integer, number> by partition, for those that have records
---@field held integer

---A record, with what the engine needs to know of it now.
---@class eddy.Recovered
---@field record string
---@field source integer
---@field key string packed

---@class eddy.Journal
---@field on_change fun() has a checkpoint made soon
---@field private engine eddy.Engine
---@field private journal ffi.cdata*
---@field private uncut eddy.Future|false for those who wait for a commit
---@field private cut_off eddy.Future|false for those whom the last cut covers
local Journal = { has_given = calls.has_given, note_given = calls.note_given }
Journal.__index = Journal

---Becomes the engine's `ledger`.
---@param engine eddy.Engine one that has had no event yet
---@param on_change fun()
function Journal.attach(engine, on_change)
  local self = { engine = engine, journal = C.journal_open(engine.handle), on_change = on_change }
  self.uncut, self.cut_off = false, false
  engine.ledger = setmetatable(self, Journal)
  engine.watches[1].ledger = engine.ledger
end

---Waits until all that is in the journal now is committed.
function Journal:await_commit()
  self.uncut = self.uncut or future.pending()
  self.on_change()
  self.uncut:await()
end

---Waits until no event is partly dealt with. Raises once the run is ending.
---@private
function Journal:settle()
  if not self.engine:run() then error(lifecycle.cancellation()) end
end

local size = ffi.new "size_t[1]"

---@param whole table<integer, boolean> the partitions whose logs are to be replaced
---@return eddy.JournalCut
function Journal:cut(whole)
  self:settle()
  local cut = { logs = {}, live_bytes = {}, held = C.journal_held(self.engine.handle) }
  for part = 0, C.JOURNAL_PARTS - 1 do
    local log, live_bytes =
      C.journal_cut(self.journal, part, whole[part] or false, size), C.journal_live_bytes(self.journal, part)
    if size[0] > 0 then cut.logs[part] = ffi.string(log, size[0]) end
    if live_bytes > 0 then cut.live_bytes[part] = live_bytes end
  end
  self.cut_off, self.uncut = self.uncut, false
  return cut
end

---The last cut is committed.
function Journal:confirm()
  if self.cut_off then future.succeed(self.cut_off) end
  self.cut_off = false
end

---@param held eddy.Recovered[] in order
---@param instances eddy.Recovered[] oldest first
function Journal:recover(held, instances)
  self:settle()
  local engine = self.engine
  for _, each in ipairs(held) do
    C.recover_held_event(engine.handle, each.record, each.source, each.key, #each.key)
  end
  for _, each in ipairs(instances) do
    local record = each.record
    local event, id, offset = records.open(record)
    local replay = Replay.new(record, offset)
    local slot = C.recover_instance(engine.handle, record, #record, each.source, each.key, #each.key)
    instance.recover(engine, slot, event, each.source, id, replay)
  end
  engine:catch_up()
end

---Ends the partitions' instances with no result, and discards their events.
---@param parts integer[]
function Journal:forget(parts)
  self:settle()
  local engine, leaving = self.engine, {}
  for _, part in ipairs(parts) do
    C.forget_events(engine.handle, part)
    for slot in engine:dormant() do
      if C.forget_instance(engine.handle, slot, part) then native.remove(engine.handle, slot) end
    end
    for _, each in pairs(engine.instances) do
      if C.forget_instance(engine.handle, each.slot, part) then
        each.start:close()
        leaving[each] = each.start
      end
    end
  end
  local why = lifecycle.ending_error("cancelled", "its key has moved to another process")
  for _, waiter in ipairs(fiber.waiting()) do
    local start = waiter.context --[[@as eddy.Start]]
    if start and start.instance and leaving[start.instance] == start then fiber.cancel(waiter, why) end
  end
  for each, start in pairs(leaving) do
    if each.runner then
      -- It is removed once it is back, when the census may be gone.
      start.is_forgotten = true
      C.counter_add(start.rule_state.census, -1)
      fiber.cancel(each.runner, why)
    else
      instance.remove(each)
    end
  end
end

return Journal
