-- What a recovered instance had been told, which it is told again as its code runs from the start.
--
-- Its waits are given the events and deadlines in order, and each call gets the next result under its label. So changed
-- code can add, drop or move a call or a wait, and still finds the rest. The record itself only ever grows.
local codec = require "eddy.value.codec"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local native = require "eddy.rule.native"
local C = require("eddy.base.host").bind "rule/journal"

local ENTRY, ENTRY_SIZE = ffi.typeof "const struct entry_head *", ffi.sizeof "struct entry_head"
local BYTES = ffi.typeof "const char *"

---@class eddy.JournalEntry
---@field kind integer
---@field time number
---@field text string a packed event, or a call's packed outcome
---@field label? string
---@field is_void? boolean
---@field rank? integer its place among those of the instance's own coroutine

---@class eddy.Replay
---@field is_quiet boolean the code is where it has been before, so it prints and logs nothing
---@field private events eddy.JournalEntry[]|false and deadlines
---@field private next_event integer
---@field private calls table<string, { [integer]: eddy.JournalEntry, taken: integer }>|false by label
---@field private rank integer of the last entry used
---@field private left integer how many of the coroutine's own are not used yet
---@field private was_waiting boolean it had made no call since its last event
---@field private has_strayed boolean
local Replay = {
  ---Begins the label of a call that a task or timer of the instance made, in no set order.
  ASIDE = "*",
}
Replay.__index = Replay

---@param record string its entries
---@return eddy.JournalEntry[]
local function entries_of(record)
  local entries, by_label, offset = {}, {}, 0
  while offset < #record do
    local head = ffi.cast(ENTRY, ffi.cast(BYTES, record) + offset) --[[@as any]]
    if offset + ENTRY_SIZE > #record or offset + ENTRY_SIZE + head.size > #record then
      errors.raise("invalid", "an instance's record is cut short")
    end
    local text = record:sub(offset + ENTRY_SIZE + 1, offset + ENTRY_SIZE + head.size)
    local entry = { kind = head.kind, time = head.time, text = text }
    offset = offset + ENTRY_SIZE + head.size
    if entry.kind == C.ENTRY_CALL then
      entry.label, entry.text = text:match "^(%Z*)%z(.*)$"
      by_label[entry.label] = by_label[entry.label] or {}
      table.insert(by_label[entry.label], entry)
    end
    if entry.kind == C.ENTRY_VOID then
      table.remove(by_label[text]).is_void = true
    else
      entries[#entries + 1] = entry
    end
  end
  return entries
end

---@private
---@param entry eddy.JournalEntry
function Replay:add(entry)
  local label = entry.label
  if label then
    self.calls = self.calls or {}
    self.calls[label] = self.calls[label] or { taken = 0 }
    table.insert(self.calls[label], entry)
  else
    self.events = self.events or {}
    table.insert(self.events, entry)
  end
  self.was_waiting = not label
  if label and label:sub(1, 1) == Replay.ASIDE then return end
  self.left = self.left + 1
  entry.rank = self.left
end

---@param record string its entries
---@return eddy.Replay
function Replay.new(record)
  local self = setmetatable({
    is_quiet = true,
    events = false,
    next_event = 1,
    calls = false,
    rank = 0,
    left = 0,
    was_waiting = true,
    has_strayed = false,
  }, Replay)
  if record == "" then return self end
  for _, entry in ipairs(entries_of(record)) do
    if not entry.is_void then self:add(entry) end
  end
  return self
end

---@private
---@param start eddy.Start
---@param how string
function Replay:stray(start, how)
  if self.has_strayed then return end
  self.has_strayed, self.is_quiet = true, false
  local subject = ("%s: the instance that %s started"):format(start.rule_state.rule.what, start:place())
  local text = ("it has taken another path since the restart, and goes on from there: %s"):format(how)
  require("eddy.runtime.report").error(subject, errors.bare("failed", text), "warn")
end

---@private
---@param start eddy.Start
---@param entry eddy.JournalEntry
function Replay:use(start, entry)
  if entry.rank ~= self.rank + 1 then self:stray(start, "its waits and calls come in another order") end
  self.rank, self.left = entry.rank, self.left - 1
end

---@return boolean # whether the instance has yet to come to some of its own waits and calls
function Replay:is_behind() return self.left > 0 end

---@param label string
---@return boolean
function Replay:has(label)
  local outcomes = self.calls and self.calls[label]
  return outcomes and outcomes.taken < #outcomes or false
end

---@param start eddy.Start
---@param label string
---@param waits boolean whether the call suspends, so that the record may have been stored at it
---@return string? outcome packed; nil if the call has to be made
function Replay:recall(start, label, waits)
  if not self:has(label) then
    local is_new = self.left > 0 or self.is_quiet and self.was_waiting and not waits
    if is_new and label:sub(1, 1) ~= Replay.ASIDE then self:stray(start, "it comes to " .. label:match "^%S*") end
    self.is_quiet = false
    return nil
  end
  local outcomes = self.calls[label]
  outcomes.taken = outcomes.taken + 1
  local entry = outcomes[outcomes.taken]
  if entry.rank then self:use(start, entry) end
  if entry.rank and waits and self.left == 0 then self.is_quiet = false end
  return entry.text
end

---The instance has caught up, and is about to wait for new events. No later call may get a result that it has passed.
---@private
---@param instance eddy.Instance
function Replay:catch_up(instance)
  self.is_quiet, self.events = false, false
  if not self.calls then instance.start.replay = nil end
  if self.left == 0 then return end
  self:stray(instance.start, "it waits where it made a call")
  for label, outcomes in pairs(self.calls or {}) do
    while outcomes.taken < #outcomes and outcomes[#outcomes].rank do
      table.remove(outcomes)
      C.journal_note(instance.engine.handle, instance.slot, C.ENTRY_VOID, label, #label)
    end
  end
  self.left = 0
end

---Gives the instance's open wait what it had been given.
---@param instance eddy.Instance
---@return integer|false|nil outcome as when it is resumed; nil if it has to wait
---@return any events
---@return integer[]? captures
function Replay:resume_wait(instance)
  local handle, slot, start = instance.engine.handle, instance.slot, instance.start
  while self.events and self.events[self.next_event] do
    local entry = self.events[self.next_event]
    local due = C.recover_deadline(handle, slot, entry.time)
    local is_event, has_fired = entry.kind == C.ENTRY_EVENT, due == due
    if is_event and has_fired or not is_event and due ~= entry.time then self:stray(start, "a limit has changed") end
    if not (is_event and has_fired) then
      self.next_event = self.next_event + 1
      self:use(start, entry)
    end
    local fate = is_event and not has_fired and C.recover_event(handle, slot, entry.time, entry.text, #entry.text)
    if fate and fate == C.EVENT_TO_TEST then
      return false, (codec.native.unpack(ffi.cast(BYTES, entry.text), #entry.text))
    end
    if fate and fate == C.EVENT_SKIPPED then self:stray(start, "a wait skips an event that it took") end
    local outcome, events, captures = native.progress(handle, slot)
    if outcome then return outcome, events, captures end
  end
  return self:catch_up(instance)
end

---@param start eddy.Start that of the instance, which has ended
function Replay:finish(start)
  if self.left > 0 or self.is_quiet and self.was_waiting then self:stray(start, "it ends sooner") end
  self.is_quiet = false
end

return Replay
