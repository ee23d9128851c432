-- The input of every ordered log that is resumed from a stored position: a followed file, a partition, an inbox.
--
--   append ──> batches ──take──> settled in any order ──> the settled prefix ──Log:store──> the stored position
--
-- The stored position never passes an event that is not settled, so a crash loses nothing. Only so many events are
-- taken beyond it, which bounds what a crash repeats.
local Deque = require "eddy.base.deque"
local GroupCommit = require "eddy.runtime.group_commit"
local clock = require "eddy.runtime.clock"
local contract = require "eddy.stream.contract"
local errors = require "eddy.base.errors"
local lifecycle = require "eddy.runtime.lifecycle"

local MOST_UNSTORED = 8192

---What a connector provides. A position is any value of its choice. Only `store` may wait or raise.
---@class eddy.Log
---@field position_after fun(self: any, batch: eddy.Batch, index: integer): any where to resume after that event
---@field store fun(self: any, position: any) one call at a time. If it raises, the source fails
---@field poison fun(self: any, batch: eddy.Batch, index: integer, err: eddy.Error) keeps a failed event that no
---`failed` has taken. It must be safe by the time that the next `store` is
---@field may_forget? boolean a crash of its server can undo the latest `store`
---@field on_consumed? fun(self: any) a batch is wholly taken, so there is room to read another
---@field on_starved? fun(self: any) the loop has asked for events, and none has been appended
---@field on_closed? fun(self: any) it has ended, and no `store` is in progress or will follow

---@class eddy.OffsetSettings
---@field name string
---@field live? boolean
---@field partition? integer needed for `revoke`
---@field defaults? table
---@field store_delay_ms? number how long settled events gather before a `store`; default 0
---@field most_unstored? integer how many events may be taken beyond the stored position; default 8,192

---One appended batch, or a position with no events.
---@class eddy.LogEntry
---@field batch eddy.Batch|false
---@field start number how many events were appended before it
---@field count integer
---@field prefix integer how many of its events, from the first on, are settled for good
---@field ahead table<integer, integer> the counts of the settled ranges beyond those, by their first index
---@field open integer how many are neither settled, released nor abandoned; at 0 the batch's memory is gone
---@field position any after `prefix`, once `open` is 0

---@class eddy.OffsetTracker: eddy.TimedInput
---@field private intake eddy.Intake
---@field private log eddy.Log
---@field private store_delay_ms number
---@field private most_unstored integer
---@field private status eddy.PollStatus what `poll` gives when there is no batch
---@field private untaken eddy.Deque entries with events to take
---@field private unpassed eddy.Deque entries that no `store` has covered whole
---@field private entries table<eddy.Batch, eddy.LogEntry> those that are open
---@field private appended number events, as the next two
---@field private passed number
---@field private stored number
---@field private furthest number how many events there are up to the last that is settled
---@field private waiters eddy.Deque of `{ furthest, callback }`
---@field private commit eddy.GroupCommit
---@field private alarm eddy.Alarm|false
---@field private holds integer see `hold`
---@field private state "open"|"closing"|"closed"
local Tracker = { settles = "offset" }
Tracker.__index = Tracker

---The connector passes the result to `intake.add_input`, and makes it the input of its batches.
---@param intake eddy.Intake
---@param log eddy.Log
---@param settings eddy.OffsetSettings
---@return eddy.OffsetTracker
function Tracker.new(intake, log, settings)
  local self = setmetatable({
    name = settings.name,
    live = settings.live,
    partition = settings.partition,
    defaults = settings.defaults,
    gives_no_more = false,
    is_revoked = false,
    intake = intake,
    log = log,
    store_delay_ms = settings.store_delay_ms or 0,
    most_unstored = settings.most_unstored or MOST_UNSTORED,
    status = contract.LOADING,
    untaken = Deque.new(),
    unpassed = Deque.new(),
    entries = {},
    appended = 0,
    passed = 0,
    stored = 0,
    furthest = 0,
    waiters = Deque.new(),
    alarm = false,
    holds = 0,
    state = "open",
  }, Tracker)
  self.commit = GroupCommit.new(self.store_prefix, self)
  return self
end

---@private
function Tracker:store_now()
  if self.alarm then clock.clear(self.alarm) end
  self.alarm = false
  self.commit:request()
end

---@private
function Tracker:end_delay()
  self.alarm = false
  self:store_now()
end

---@private
function Tracker:store_soon()
  if self.store_delay_ms == 0 or self.state ~= "open" or lifecycle.reached.drain then return self:store_now() end
  self.alarm = self.alarm or clock.alarm(self.store_delay_ms, self.end_delay, self)
end

---@private
---@param entry eddy.LogEntry
---@return any
function Tracker:position_of(entry)
  if entry.open == 0 then return entry.position end
  return self.log:position_after(entry.batch --[[@as eddy.Batch]], entry.prefix - 1)
end

---Moves `passed` to the end of the settled prefix.
---@private
---@return any position nil if it has not moved
function Tracker:pass_prefix()
  local last
  while self.unpassed.count > 0 do
    local entry = self.unpassed:peek()
    if entry.start + entry.prefix > self.passed or not entry.batch then
      last, self.passed = entry, entry.start + entry.prefix
    end
    if entry.prefix < entry.count then break end
    self.unpassed:pop()
  end
  return last and self:position_of(last)
end

---@private
function Tracker:mark_stored()
  self.stored = self.passed
  while self.waiters.count > 0 and self.waiters:peek().furthest <= self.stored do
    self.waiters:pop().callback(self.log.may_forget)
  end
end

---@private
function Tracker:store_prefix()
  local is_last = self.state == "closing" and (self.is_revoked or next(self.entries) == nil)
  local position = self:pass_prefix()
  if position ~= nil then
    local ok, err = xpcall(self.log.store, errors.capture, self.log, position)
    if ok then
      self:mark_stored()
    else
      self:fail(errors.capture(err))
    end
    self.intake.wake()
  end
  if not is_last then return end
  self.state = "closed"
  if self.log.on_closed then self.log:on_closed() end
end

---Nothing more may be stored: a later position would cover the poisoned events that this one was to keep.
---@private
---@param err eddy.Error
function Tracker:fail(err)
  self.unpassed = Deque.new()
  if not self.is_revoked and not lifecycle.caused(err) then self.intake.fail(err) end
  self:close()
end

---@private
---@param entry eddy.LogEntry
---@param count integer
function Tracker:close_events(entry, count)
  if entry.open == count then
    entry.position, self.entries[entry.batch] = entry.prefix > 0 and self:position_of(entry) or nil, nil
    if self.state == "closing" then self:store_now() end
  end
  entry.open = entry.open - count
end

---@param batch eddy.Batch the next events of the log; at least one
function Tracker:append(batch)
  if self.state ~= "open" then return batch:abandon() end
  local count = batch.count
  local entry = { batch = batch, start = self.appended, count = count, prefix = 0, ahead = {}, open = count }
  self.appended, self.entries[batch] = self.appended + count, entry
  self.untaken:push(entry)
  self.unpassed:push(entry)
  self.intake.wake()
end

---Has a position stored once all that was appended is settled, such as the start of a new file or the end of a gap.
---@param position any
function Tracker:skip_to(position)
  if self.state ~= "open" then return end
  self.unpassed:push { batch = false, start = self.appended, count = 0, prefix = 0, open = 0, position = position }
  self:store_soon()
end

---Gives no events until the function that this returns is called.
---@return fun() release
function Tracker:hold()
  self.holds = self.holds + 1
  return function()
    self.holds = self.holds - 1
    self.intake.wake()
  end
end

---@param status eddy.PollStatus what follows the appended batches: at first LOADING; EMPTY, STALLED or ENDED
function Tracker:set_status(status)
  if status == self.status or self.state ~= "open" then return end
  self.status = status
  self.intake.wake()
end

---@return number # how many of the appended events have not been taken
function Tracker:count_untaken()
  local entry = self.untaken:peek()
  return entry and self.appended - entry.start - entry.batch.taken or 0
end

---@return boolean # whether no event that was appended is still to be settled
function Tracker:is_settled() return next(self.entries) == nil end

---@return eddy.PollStatus, eddy.Batch?, integer?
function Tracker:poll()
  local entry = self.untaken:peek()
  if entry and entry.batch.taken == entry.count then
    self.untaken:pop()
    if self.log.on_consumed then self.log:on_consumed() end
    entry = self.untaken:peek()
  end
  if not entry then
    if self.status == contract.LOADING and self.log.on_starved then self.log:on_starved() end
    if self.status == contract.ENDED then self:close() end
    return self.status
  end
  if self.holds > 0 then return contract.LOADING end
  local batch = entry.batch
  local room = self.stored + self.most_unstored + self.intake.concurrency - entry.start - batch.taken
  if room > 0 then return contract.READY, batch, math.min(room, entry.count - batch.taken) end
  if self.alarm then self:store_now() end
  return contract.STALLED
end

---@param batch eddy.Batch
---@param first integer
---@param count integer
---@param outcome eddy.Outcome
---@param detail any
function Tracker:settle(batch, first, count, outcome, detail)
  local entry = self.entries[batch]
  if outcome ~= "released" and not self.is_revoked then
    if outcome == "poisoned" then self.log:poison(batch, first, detail) end
    self.furthest = math.max(self.furthest, entry.start + first + count)
    local ahead, prefix = entry.ahead, entry.prefix
    if first == prefix then
      repeat
        prefix = prefix + (ahead[prefix] or count)
      until not ahead[prefix]
      entry.prefix = prefix
      self:store_soon()
    else
      ahead[first] = count
    end
  end
  self:close_events(entry, count)
end

---@param callback eddy.OnStored called once no event that is settled so far can come again, which may be never
function Tracker:when_stored(callback)
  if self.furthest <= self.stored then return callback(self.log.may_forget) end
  self.waiters:push { furthest = self.furthest, callback = callback }
end

---Gives no more events. Those that were taken are still settled and stored, and then the log's `on_closed` is called.
function Tracker:close()
  if self.state ~= "open" then return end
  self.state, self.status, self.gives_no_more = "closing", contract.ENDED, true
  while self.untaken.count > 0 do
    local entry = self.untaken:pop()
    if entry.batch.taken < entry.count then
      self:close_events(entry, entry.count - entry.batch.taken)
      entry.batch:abandon()
    end
  end
  self:store_now()
  self.intake.wake()
end

---As `close`, for a log that has passed to another process. The events in hand are that process's now, so they are not
---waited for, and settling them moves nothing. What was settled before is still offered to `store`, which may refuse.
function Tracker:revoke()
  self.is_revoked = true
  self:close()
  if self.state == "closing" then self:store_now() end
  if contract.on_revoked.notify then contract.on_revoked.notify() end
end

return Tracker
