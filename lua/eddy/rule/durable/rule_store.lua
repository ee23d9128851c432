-- One durable rule of one loop, on the main cell: the holder of its space. It commits the cuts of the rule's engines,
-- of which there are several if it is spread over cells or a reload has changed how it reads time.
local Ledger = require "eddy.rule.durable.journal"
local Log = require "eddy.rule.durable.log"
local Marks = require "eddy.rule.durable.seen_events"
local branches = require "eddy.rule.durable.remote_journal"
local errors = require "eddy.base.errors"
local flow = require "eddy.flow"
local future = require "eddy.runtime.future"
local lifecycle = require "eddy.runtime.lifecycle"
local native = require "eddy.rule.native"
local recover = require "eddy.rule.durable.recovery"
local store = require "eddy.store.state"

---@class eddy.KeeperCut
---@field whole table<integer, boolean>
---@field ledgers (eddy.LedgerCut|eddy.Future)[]
---@field marks table<eddy.RuleLog, eddy.MarkRuns>
---@field touched table<eddy.RuleLog, boolean>
---@field latest number

---@class eddy.Keeper: eddy.StateHolder
---@field vault eddy.Vault
---@field logs table<integer, eddy.RuleLog> by partition, those that it has taken up
---@field marks eddy.Marks
---@field held integer keys and events, as of the last cut
---@field private timelines eddy.Timeline[] the last is the one that starts instances
local Keeper = {}
Keeper.__index = Keeper

---@param vault eddy.Vault
---@param space string
---@return eddy.Keeper
function Keeper.new(vault, space)
  return setmetatable(
    { vault = vault, space = space, logs = {}, marks = Marks.new(), held = 0, timelines = {} },
    Keeper
  )
end

---@param timeline eddy.Timeline a new one
function Keeper:add(timeline)
  Ledger.attach(timeline.engine, function() self.vault:touch() end)
  timeline.keeper, self.timelines[#self.timelines + 1] = self, timeline
end

---@param slice eddy.Slice
---@param index integer
---@param part integer
---@return boolean # false if it has taken the event before, or the partition is not this process's
function Keeper:wants(slice, index, part)
  if not self.logs[part] then
    slice:fail(index, lifecycle.ending_error("stopped", "its key has moved to another process"))
    return false
  end
  local batch = slice.batch
  local suspects = self.marks.suspects[batch.source]
  if not (suspects and batch.mark and suspects[batch.mark(batch, index)]) then return true end
  self:note_taken(batch, index, part)
  return false
end

---@param batch eddy.Batch
---@param index integer
---@param part integer
function Keeper:note_taken(batch, index, part)
  local log = self.logs[part]
  log.is_touched = true
  if batch.mark then self.marks:add(log, batch.source, batch.mark(batch, index), 1) end
end

---Calls the method of every ledger.
---@private
---@param method string
---@param argument any
---@return any[] answers futures for those of other cells
function Keeper:ask_ledgers(method, argument)
  local answers = {}
  for _, timeline in ipairs(self.timelines) do
    local spread = timeline.spread
    local ledger = timeline.engine.ledger --[[@as eddy.Ledger]]
    answers[#answers + 1] = ledger[method](ledger, argument)
    if spread then spread:send_all() end
    for _, lane in pairs(spread and spread.lanes or {}) do
      answers[#answers + 1] = branches.ask(spread --[[@as eddy.Spread]], lane, method, argument)
    end
  end
  return answers
end

---@param answers any[] has its futures replaced by their values
local function gather(answers)
  for place, answer in ipairs(answers) do
    if future.is(answer) then answers[place] = answer:await() or false end
  end
end

---The ends of its last instances may not have been cut yet.
function Keeper:on_timeline_closed()
  for _, log in pairs(self.logs) do
    log:mark_stale()
  end
  self.vault:touch()
end

---For the fiber that drives the station. Other cells' answers come later.
---@return eddy.KeeperCut
function Keeper:cut()
  for place = #self.timelines - 1, 1, -1 do
    if self.timelines[place].is_closed then table.remove(self.timelines, place) end
  end
  local whole, touched = {}, {}
  for part, log in pairs(self.logs) do
    whole[part], touched[log], log.is_touched = log:take_due() or nil, log.is_touched or nil, false
  end
  local latest = native.status(self.timelines[#self.timelines].engine.handle)
  local ledgers = self:ask_ledgers("cut", whole)
  return { whole = whole, touched = touched, ledgers = ledgers, marks = self.marks:cut(), latest = latest }
end

---Waits for the other cells.
---@param cut eddy.KeeperCut
function Keeper:complete(cut)
  gather(cut.ledgers)
  self.held = 0
  for _, each in ipairs(cut.ledgers) do
    self.held = self.held + (each and each.held or 0)
  end
end

---Does not wait, so each partition's share is committed as one.
---@param cut eddy.KeeperCut
---@param sources eddy.EventSource[]
---@return table<eddy.RuleLog, boolean> written
function Keeper:put(cut, sources)
  local written, clock = {}, nil
  for part, log in pairs(self.logs) do
    local is_changed = cut.whole[part] or cut.touched[log]
    if cut.whole[part] then log:clear() end
    log.live_bytes = 0
    for _, each in ipairs(cut.ledgers) do
      local text = each and each.logs[part]
      if text then log:add(text) end
      log.live_bytes, is_changed = log.live_bytes + (each and each.live_bytes[part] or 0), is_changed or text and true
    end
    if is_changed then
      clock, written[log] = clock or Log.pack_clock(cut.latest, sources), true
      log:set_clock(clock)
    end
    if log:is_wasteful() then self.vault:touch() end
  end
  self.marks:put(cut.marks, written)
  return written
end

---The last cut is committed.
function Keeper:confirm()
  for _, timeline in ipairs(self.timelines) do
    timeline.engine.ledger:confirm()
    for _, lane in pairs(timeline.spread and timeline.spread.lanes or {}) do
      branches.tell(timeline.spread, lane, "confirm")
    end
  end
end

function Keeper:take_up(numbers)
  local logs, partitions = {}, {}
  flow.map(numbers, function(part)
    logs[part], partitions[part] = Log.load(store.open(self.space, part))
  end)
  local count = self.vault:between_checkpoints(function()
    for part, log in pairs(logs) do
      self.logs[part] = log
      self.marks:inherit(log, partitions[part].marks)
    end
    return self.vault:drive(recover, self.vault.station, self.timelines[#self.timelines], partitions)
  end)
  self.vault:touch()
  if count == 0 then return end
  require("eddy.runtime.log").info(self.space .. ": recovered " .. errors.count(count, "live instance"))
end

---Ends the partitions' instances without storing anything more. Not during a checkpoint, but for its own fiber.
---@param numbers integer[]
function Keeper:forget(numbers)
  local logs = {}
  gather(self.vault:drive(function()
    for _, part in ipairs(numbers) do
      logs[#logs + 1], self.logs[part] = self.logs[part], nil
    end
    return self:ask_ledgers("forget", numbers)
  end))
  flow.map(logs, function(log)
    self.marks:forget(log)
    -- What it had to commit, it has, or has been refused.
    pcall(log.partition.close, log.partition)
  end)
end

function Keeper:drop(numbers)
  self.vault:between_checkpoints(function()
    self.vault:checkpoint()
    self:forget(numbers)
  end)
end

return Keeper
