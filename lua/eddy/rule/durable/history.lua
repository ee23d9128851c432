-- The entries of a durable instance's record. The record only ever grows, so some entries correct earlier ones.
--
--   EVENT, DEADLINE   a wait took the event, or reached the deadline
--   CALL              a label, a zero byte and a packed outcome. It has a time if the call waited and ran to its end
--   VOID              a label: the last outcome with it does not count
--   AGAIN             a label: the last call with it is to be made again, and the new outcome takes the old one's place
--   KEPT              an event that came while the instance was parked, which its waits have yet to be offered
--   PARKED, RESUMED   the first has a packed eddy.Parked
--   ENDING            why it is to undo its steps and end
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local message = require "eddy.value.message"
local C = require("eddy.base.host").bind "rule/journal"

local ENTRY, ENTRY_SIZE = ffi.typeof "const struct entry_head *", ffi.sizeof "struct entry_head"
local BYTES = ffi.typeof "const char *"

local history = {
  ---Begins the label of a call that has no fixed place among the instance's waits, such as that of a task.
  ASIDE = "*",
  ---Begins the label of the time from which a wait counts. The wait's number follows.
  WAIT_START = "*wait ",
  ---These begin the labels of entries that only mark a place in the order of outcomes: a timer has fired or a send has
  ---waited, or a repeating timer has fired.
  TURN = "*turn ",
  TICK = "*tick ",
  ---An entry that marks when a task's error reached the instance has this label, followed by the failed call's.
  ARRIVAL = "*arrival ",
}

---@class eddy.JournalEntry
---@field kind integer
---@field time number
---@field text string a packed event, or a call's packed outcome
---@field label? string
---@field is_format_1? boolean a task's finished call, whose label depends on secrets and whose time is made up
---@field is_void? boolean
---@field is_open? boolean its call is to be made again
---@field is_optional? boolean it came of an outcome that was set aside, so a replay need not come to it
---@field arrival? string if it is optional because of a task's error, the label of that error's arrival
---@field ticket? integer see rule/durable/outcome_order.lua
---@field after? integer how many of the entries of the instance's own coroutine a replay must use before it

---@class eddy.History
---@field entries eddy.JournalEntry[] in order, without the corrections
---@field parked? eddy.Parked if it is parked now
---@field is_ending boolean
---@field was_resumed boolean after an error, and no wait has counted from then yet
---@field kept integer events since it was last parked

---@param entries eddy.JournalEntry[]
---@param corrected eddy.JournalEntry
local function release_later_calls(entries, corrected)
  local is_arrival = corrected.label:sub(1, #history.ARRIVAL) == history.ARRIVAL
  if corrected.label:sub(1, 1) == history.ASIDE and not is_arrival then return end
  local last = #entries
  for place = #entries, 1, -1 do
    local kind = entries[place].kind
    if entries[place] == corrected then
      for later = place + 1, last do
        entries[later].is_optional = true
        entries[later].arrival = is_arrival and corrected.label or entries[later].arrival
      end
      return
    end
    if kind == C.ENTRY_EVENT or kind == C.ENTRY_DEADLINE then last = place - 1 end
  end
end

---The calls that wait, among those that format 1 recorded and that may have a secret in their arguments.
local WAITING_IN_FORMAT_1 = { "^%*http%.", "^%*eddy%.process%.", "^%*eddy%.fs%.", "^%*ref:ask", "^%*ref:request" }

---Format 1 gave no call a time, so a task's finished call looks like one that was cancelled.
---@param label string
---@param outcome string packed
---@return boolean
local function is_finished_in_format_1(label, outcome)
  for _, pattern in ipairs(WAITING_IN_FORMAT_1) do
    if label:find(pattern) then
      local err = require("eddy.rule.durable.calls").unpack_outcome(outcome).err
      return not (err and err.kind == "cancelled")
    end
  end
  return false
end

---@param self eddy.History
---@param by_label table<string, eddy.JournalEntry[]>
---@param entry eddy.JournalEntry
local function add_call(self, by_label, entry)
  local label, outcome = entry.text:match "^(%Z*)%z(.*)$"
  -- Format 1 had the whole URL, and a sleep's duration.
  if label:find "^eddy%.sleep %d" then label = label:gsub(" %S+", "", 1) end
  if label:find("://", 1, true) then label = label:gsub("^(%*?http%.%a+ )%a+://[^/ ]*", "%1") end
  if entry.time == 0 and is_finished_in_format_1(label, outcome) then
    entry.time, entry.is_format_1 = 1, true
  end
  if label:sub(1, #history.WAIT_START) == history.WAIT_START then self.was_resumed = false end
  local same = by_label[label] or {}
  local last = same[#same]
  if last and last.is_open then
    last.text, last.time, last.is_open = outcome, entry.time, nil
    return
  end
  entry.label, entry.text = label, outcome
  by_label[label], same[#same + 1], self.entries[#self.entries + 1] = same, entry, entry
end

---@param self eddy.History
---@param by_label table<string, eddy.JournalEntry[]>
---@param entry eddy.JournalEntry
local function add(self, by_label, entry)
  local kind = entry.kind
  if kind == C.ENTRY_CALL then return add_call(self, by_label, entry) end
  if kind == C.ENTRY_VOID or kind == C.ENTRY_AGAIN then
    local same = by_label[entry.text] or {}
    local corrected = kind == C.ENTRY_VOID and table.remove(same) or same[#same]
    if not corrected then return end
    corrected[kind == C.ENTRY_VOID and "is_void" or "is_open"] = true
    return release_later_calls(self.entries, corrected)
  elseif kind == C.ENTRY_PARKED then
    self.kept, self.parked = self.parked and self.kept or 0, message.from_string(entry.text)
  elseif kind == C.ENTRY_RESUMED then
    self.was_resumed, self.parked = self.was_resumed or self.parked ~= nil and not self.parked.needs_code, nil
    return
  elseif kind == C.ENTRY_ENDING then
    self.is_ending, self.parked = true, nil
  elseif kind == C.ENTRY_KEPT then
    self.kept = self.kept + 1
  end
  self.entries[#self.entries + 1] = entry
end

---@param record string its entries, as they are stored
---@return eddy.History
function history.read(record)
  local self, by_label, offset = { entries = {}, is_ending = false, was_resumed = false, kept = 0 }, {}, 0
  while offset < #record do
    local head = ffi.cast(ENTRY, ffi.cast(BYTES, record) + offset) --[[@as any]]
    if offset + ENTRY_SIZE > #record or offset + ENTRY_SIZE + head.size > #record then
      errors.raise("invalid", "an instance's record is cut short")
    end
    local text = record:sub(offset + ENTRY_SIZE + 1, offset + ENTRY_SIZE + head.size)
    offset = offset + ENTRY_SIZE + head.size
    add(self, by_label, { kind = head.kind, time = head.time, text = text })
  end
  local entries = {}
  for _, entry in ipairs(self.entries) do
    if not entry.is_void then entries[#entries + 1] = entry end
  end
  self.entries = entries
  return self
end

---@param engine eddy.Engine
---@param slot integer
---@param kind integer
---@param text string
---@param time? number
function history.note(engine, slot, kind, text, time)
  C.journal_note(engine.handle, slot, kind, time or 0, text, #text)
  engine.output:on_change()
end

---@param label string
---@return string name a step's, or else the function's. A call's target may be a secret
---@return boolean is_step
function history.name_of(label)
  local step = label:match "^step (.*)" or label:match "^%*step (.*) %S+$"
  return step or label:match "^%*?([^%s@]*)", step ~= nil
end

return history
