-- What an instance had been told, which it is told again as its code runs from the start.
--
-- Its own coroutine must come to its waits and calls in the order recorded, except that consecutive steps are matched
-- by name. If it does not, it has *strayed*, and is stopped. The calls of its tasks are matched by label, and
-- rule/durable/outcome_order.lua has their outcomes seen in the order recorded.
local Order = require "eddy.rule.durable.outcome_order"
local codec = require "eddy.value.codec"
local ffi = require "ffi"
local history = require "eddy.rule.durable.history"
local native = require "eddy.rule.native"
local wait = require "eddy.runtime.wait"
local C = require("eddy.base.host").bind "rule/journal"

local BYTES = ffi.typeof "const char *"
-- Long enough for the instance's overdue timers to ring.
local QUIET_MS = 20

---@class eddy.Replay
---@field is_quiet boolean the code is where it has been before, so it prints and logs nothing
---@field strayed? string how
---@field was_resumed boolean as in its history
---@field is_trial? boolean it only tests whether other code fits the record
---@field delayed integer how many of its tasks wait to see whether they are cancelled again
---@field order eddy.OutcomeOrder
---@field private tickets integer how many entries have one
---@field private wait_ticket? integer that of the last entry which the open wait has taken
---@field private events eddy.JournalEntry[] and deadlines
---@field private next_event integer
---@field private calls table<string, { [integer]: eddy.JournalEntry, taken: integer }> by label
---@field private own eddy.JournalEntry[] those that the instance's own coroutine must use
---@field private used integer of those
---@field private optional? eddy.JournalEntry[] its own calls and results that came of an outcome that was set aside
---@field private arrival? string if those came of a task's error, the label of its arrival
---@field private has_task_succeeded? boolean in the call that had given that error
---@field private unclaimed table<string, integer?> by function and target: tasks' finished calls not asked for yet
---@field private only_labels? table<string, string|false> likewise: a call of format 1, if no other has that target
---@field private askers? table<string, integer?> likewise: how many calls have come with a label that no entry has
---@field private claims integer
---@field private has_reopened? boolean a call has been made again, and may have had another outcome
local Replay = {}
Replay.__index = Replay

---@param label string of a task's call
---@return string # without what tells it from others with the same function and target
local function target_of(label) return label:match "^(.*) " or label end

---@param entry? eddy.JournalEntry
---@return boolean
local function is_step(entry) return entry ~= nil and entry.label ~= nil and entry.label:sub(1, 5) == "step " end

local UNTIMED_WAITS = { "^%*eddy%.sleep ", "^%*?future:await", "^%" .. history.TURN, "^%" .. history.TICK }

---@param entry eddy.JournalEntry
---@return boolean # whether code had waited for it, and is sure to come to it again
local function was_awaited(entry)
  local label = entry.label
  if entry.is_open or entry.is_optional or entry.kind == C.ENTRY_KEPT then return false end
  if not label or entry.time > 0 then return not (label and label:find "^%*undo ") end
  for _, pattern in ipairs(UNTIMED_WAITS) do
    if label:find(pattern) then return not label:find " since$" end
  end
  return false
end

---@private
---@param entry eddy.JournalEntry
function Replay:add(entry)
  local label, kind = entry.label, entry.kind
  -- It says that the await did not time out, which the task's next try may.
  if entry.arrival and label == "future:await" then return end
  if label then
    self.calls[label] = self.calls[label] or { taken = 0 }
    table.insert(self.calls[label], entry)
  elseif kind == C.ENTRY_EVENT or kind == C.ENTRY_DEADLINE or kind == C.ENTRY_KEPT then
    table.insert(self.events, entry)
  else
    return
  end
  if was_awaited(entry) then
    self.tickets = self.tickets + 1
    entry.ticket = self.tickets
  end
  if label and label:sub(1, 1) == history.ASIDE then
    local target = target_of(label)
    if entry.time > 0 then self.unclaimed[target] = (self.unclaimed[target] or 0) + 1 end
    if entry.is_format_1 then
      self.only_labels = self.only_labels or {}
      self.only_labels[target] = self.only_labels[target] == nil and label
    end
  elseif kind ~= C.ENTRY_KEPT and not (label and entry.is_optional) then
    local last = self.own[#self.own]
    entry.after = is_step(entry) and is_step(last) and last.after or #self.own
    table.insert(self.own, entry)
  elseif label then
    self.optional, self.arrival = self.optional or {}, entry.arrival
    table.insert(self.optional, entry)
  end
end

---@param past eddy.History
---@return eddy.Replay
function Replay.new(past)
  local self = setmetatable({
    is_quiet = true,
    was_resumed = past.was_resumed,
    delayed = 0,
    events = {},
    next_event = 1,
    calls = {},
    own = {},
    used = 0,
    unclaimed = {},
    claims = 0,
    tickets = 0,
  }, Replay)
  for _, entry in ipairs(past.entries) do
    self:add(entry)
  end
  self.order = Order.new(self.tickets)
  return self
end

---@param start eddy.Start
---@param how string
function Replay:stray(start, how)
  self.strayed, start.is_stopping = self.strayed or how, true
end

---@param label? string
---@return string
local function describe(label)
  if not label then return "a wait" end
  local name, is_named_step = history.name_of(label)
  return is_named_step and ("the step %q"):format(name) or name
end

---@private
---@param start eddy.Start
---@param found string what the code has come to
function Replay:stray_at(start, found)
  local expected = describe(self.own[self.used + 1].label)
  self:stray(
    start,
    ("it comes to %s where its history has %s"):format(
      found,
      expected == found and "one with another target" or expected
    )
  )
end

---@return boolean # whether the instance has yet to come to some of its own waits and calls
function Replay:is_behind() return self.used < #self.own end

---@private
function Replay:count_use()
  self.used = self.used + 1
  if self:is_behind() then return end
  self.own, self.used = {}, 0
end

---@param label string
---@return boolean
function Replay:has(label)
  local outcomes = self.calls[label]
  return outcomes and outcomes.taken < #outcomes or false
end

---@param start eddy.Start
---@param label string
---@param waits boolean whether the call suspends, so that the record may have been stored at it
---@return string? outcome packed; nil if the call is new, or the instance has strayed
---@return integer? ticket
function Replay:recall(start, label, waits)
  if self.strayed then return nil end
  local outcomes = self.calls[label]
  local entry = outcomes and outcomes[outcomes.taken + 1]
  local is_aside = label:sub(1, 1) == history.ASIDE
  if entry and (entry.after or 0) > self.used or not (entry or is_aside) and self:is_behind() then
    return self:stray_at(start, describe(label))
  end
  if not entry or entry.is_open then self.is_quiet = self.is_trial or false end
  if not entry then return nil end
  self.has_reopened = self.has_reopened or entry.is_open
  outcomes.taken, self.claims = outcomes.taken + 1, self.claims + 1
  if outcomes.taken == #outcomes then self.calls[label] = nil end
  if is_aside and entry.time > 0 then
    local target = target_of(label)
    self.unclaimed[target] = self.unclaimed[target] > 1 and self.unclaimed[target] - 1 or nil
  end
  if entry.after then self:count_use() end
  if entry.after and waits and not self:is_behind() then self.is_quiet = self.is_trial or false end
  return not entry.is_open and entry.text or nil, entry.ticket
end

---Lets the instance's tasks run until they have asked for their finished calls, or ask for no more. Waits.
---@param label? string only for the calls with this one's function and target
---@return string? # describes a call that none has asked for
function Replay:await_claims(label)
  local function find()
    if label then return self.unclaimed[target_of(label)] and label end
    for target in pairs(self.unclaimed) do
      if target ~= "*undo" then return target .. " ." end
    end
  end
  local claims
  while find() and (claims ~= self.claims or self.delayed > 0 or self.order:has_holders()) do
    claims = self.claims
    wait.sleep(QUIET_MS, "a replay")
  end
  return find() and describe(find()) or nil
end

---A task has come to a call whose label no entry has. The call is new only if no finished one with its function and
---target is left over. Waits if one is.
---@param start eddy.Start
---@param label string
---@return string? outcome packed, if it is a call of format 1 that cannot be mistaken for another
---@return integer? ticket
function Replay:recall_by_target(start, label)
  local target = target_of(label)
  if not self.unclaimed[target] then return nil end
  self.askers = self.askers or {}
  self.askers[target] = (self.askers[target] or 0) + 1
  local left_over = self:await_claims(label)
  if not left_over then return nil end
  local only_label = self.askers[target] == 1 and self.unclaimed[target] == 1 and (self.only_labels or {})[target]
  if only_label and self:has(only_label) then return self:recall(start, only_label, true) end
  self:stray(start, ("a task comes to %s with other arguments than before"):format(left_over))
end

---Lets the instance's tasks run until none of them gets any further. Waits.
function Replay:await_tasks()
  repeat
    local claims = self.claims
    wait.sleep(QUIET_MS, "a replay")
  until claims == self.claims and not self.order:has_holders()
  self:await_claims()
end

---@return integer? ticket of the entry that has ended the instance's last wait, unless that wait has ended only now
function Replay:take_wait_ticket()
  local ticket = self.wait_ticket
  self.wait_ticket = nil
  return ticket
end

---Code sees only the outcome of a wait, so the entries before its last take no turn.
---@private
---@param ticket? integer
function Replay:set_wait_ticket(ticket)
  if self.wait_ticket then self.order:finish(self.wait_ticket) end
  self.wait_ticket = ticket
end

---Gives the instance's open wait what it had been given, and then the events that were kept while it was parked.
---@param instance eddy.Instance
---@return integer|false|nil outcome as when it is resumed; nil if it has to wait, or has strayed
---@return any events
---@return integer[]? captures
function Replay:resume_wait(instance)
  local handle, slot, start = instance.engine.handle, instance.slot, instance.start
  while self.events[self.next_event] and not self.strayed do
    local entry = self.events[self.next_event]
    local is_kept, is_event = entry.kind == C.ENTRY_KEPT, entry.kind ~= C.ENTRY_DEADLINE
    if not is_kept and entry.after ~= self.used then return self:stray_at(start, "a wait") end
    local due = C.recover_deadline(handle, slot, entry.time)
    local has_fired = due == due
    if not is_kept and (is_event and has_fired or not is_event and due ~= entry.time) then
      return self:stray(start, "the limit of a wait has changed")
    end
    if not (is_kept and has_fired) then self.next_event = self.next_event + 1 end
    if not is_kept then self:count_use() end
    self:set_wait_ticket(entry.ticket)
    local fate = is_event and not has_fired and C.recover_event(handle, slot, entry.time, entry.text, #entry.text)
    if fate and fate == C.EVENT_TO_TEST then
      return false, (codec.native.unpack(ffi.cast(BYTES, entry.text), #entry.text))
    end
    if fate and fate == C.EVENT_SKIPPED and not is_kept then
      return self:stray(start, "a wait skips an event that it had taken")
    end
    local outcome, events, captures = native.progress(handle, slot)
    if outcome then return outcome, events, captures end
  end
  self:set_wait_ticket(nil)
  if self:is_behind() then return self:stray_at(start, "a wait") end
  self.is_quiet, self.events = self.is_trial or false, {}
  if next(self.calls) or self.strayed or start.is_stopping then return end
  start.replay, start.order = nil, self.order:is_pending() and self.order or nil
end

---A call that had failed has now succeeded, so the calls that dealt with its failure lie on a path no longer taken.
---@return string[] labels of those, which are forgotten so that no later call is given their outcomes
function Replay:drop_optional_calls()
  local dropped = {}
  for _, entry in ipairs(self.optional or {}) do
    local outcomes = self.calls[entry.label]
    if outcomes and outcomes[#outcomes].is_optional then
      dropped[#dropped + 1], outcomes[#outcomes] = entry.label, nil
      if outcomes.taken == #outcomes then self.calls[entry.label] = nil end
    end
  end
  self.optional, self.has_task_succeeded = nil, nil
  return dropped
end

---@param label string of a task's call that has succeeded
function Replay:note_task_success(label)
  if self.arrival and self.arrival == history.ARRIVAL .. label then self.has_task_succeeded = true end
end

---@return boolean # whether the instance has come to the calls that dealt with a task's error, which is now mended
function Replay:has_passed_task_error() return self.has_task_succeeded == true and not self:is_behind() end

---The instance has raised before the end of its history.
---@param start eddy.Start
---@param err eddy.Error
function Replay:note_error(start, err)
  if not self.has_reopened then self:stray(start, "it raises " .. tostring(err)) end
end

---The instance's own coroutine has been given up, and its undos follow.
---@return eddy.Replay self
function Replay:turn_to_undos()
  self.own, self.used, self.events, self.strayed = {}, 0, {}, nil
  return self
end

---@param label string
---@return boolean # whether a finished call with the same function and target has not been asked for
function Replay:has_unclaimed(label) return self.unclaimed[target_of(label)] ~= nil end

---The instance's `run` has returned.
---@param start eddy.Start
function Replay:finish(start)
  if self:is_behind() then self:stray_at(start, "its end") end
  self.is_quiet = self.is_trial or false
end

return Replay
