-- Gathers JSON lines for one destination and stores them in groups, on a fiber of its own.
--
--   loops, eddy.write ──> buffer ──> Destination:store ──> callbacks, such as acknowledgements
--
-- What arrives during one store goes in the next, so a slow sync is shared by more events. If the destination is down,
-- and a reload has given all its users another, what they have written goes to that one's sink, its successor.
local GroupCommit = require "eddy.runtime.group_commit"
local errors = require "eddy.base.errors"
local wait = require "eddy.runtime.wait"

local FULL_BYTES = 512 * 1024

---A line that a destination will never take, though it goes on taking others.
---@class eddy.Refusal
---@field offset integer where it began in the buffer, from 0
---@field line string
---@field err eddy.Error

---Where results go. `store` takes all of the buffer before it first waits, and returns once that and all earlier text
---are stored; with `sync`, safe from a crash. It retries while the destination is down, and raises if it never can.
---@class eddy.Destination
---@field store fun(self: any, buffer: string.buffer, sync: boolean): eddy.Refusal[]?, string? refusals in the
---order of the buffer; or nil and the text, if its outage was given up
---@field may_refuse? boolean set if `store` can give refusals
---@field outage? eddy.Outage while it is on, loops take no events in
---@field full_bytes? number how much may wait for it before loops pause
---@field close? fun(self: any) called when no store is in progress
---@field buffer? string.buffer one to use, if others write there too

---@class eddy.SinkUser
---@field on_room fun(self: any) it may no longer be full
---@field successor_of? fun(self: any, sink: eddy.Sink): eddy.Sink?

---@class eddy.Sink
---@field buffer string.buffer append whole lines, then call `flush`
---@field failure eddy.Error|false once set, nothing more is stored
---@field on_failure fun(err: eddy.Error)|false
---@field users eddy.SinkUser[]
---@field direct_writes integer the calls of `eddy.write` in progress
---@field on_refusal fun(refusal: eddy.Refusal)|false for a line that no `when_stored` has claimed
---@field destination eddy.Destination
---@field round integer how many stores have begun
---@field may_refuse boolean
---@field private rounds eddy.GroupCommit
---@field private storing boolean
---@field private round_ended eddy.Signal
---@field private waiting any[] pairs of a callback and its argument
---@field private claims { place: integer, from: integer, to: integer }[] the bytes that those in `waiting` wrote
---@field private sync boolean
local Sink = { FULL_BYTES = FULL_BYTES }
Sink.__index = Sink

---@param destination eddy.Destination
---@return eddy.Sink
function Sink.new(destination)
  local self = setmetatable({
    destination = destination,
    buffer = destination.buffer or require("string.buffer").new(),
    failure = false,
    on_failure = false,
    users = {},
    direct_writes = 0,
    round = 0,
    may_refuse = destination.may_refuse or false,
    storing = false,
    round_ended = wait.signal(),
    on_refusal = false,
    waiting = {},
    claims = {},
    sync = false,
  }, Sink)
  self.rounds = GroupCommit.new(self.store_round, self)
  if destination.outage then destination.outage:give_up_if(function() return self:find_successor() ~= nil end) end
  return self
end

---@param user eddy.SinkUser
function Sink:add_user(user) self.users[#self.users + 1] = user end

---@param user eddy.SinkUser
function Sink:remove_user(user)
  for index = #self.users, 1, -1 do
    if self.users[index] == user then table.remove(self.users, index) end
  end
end

---@param on_refusal fun(refusal: eddy.Refusal) for a line that no `when_stored` has claimed
function Sink:give_refusals_to(on_refusal) self.on_refusal = on_refusal end

---@package
---@return eddy.Sink?
function Sink:find_successor()
  local successor
  for _, user in ipairs(self.direct_writes == 0 and self.users or {}) do
    local named = user.successor_of and user:successor_of(self)
    if not named or named ~= (successor or named) then return nil end
    successor = named
  end
  return successor
end

---@return boolean
function Sink:is_full()
  local outage = self.destination.outage
  if #self.buffer >= (self.destination.full_bytes or FULL_BYTES) then return true end
  return outage ~= nil and self.rounds:is_busy() and outage:is_on()
end

---For a writer that may be cancelled, as nothing can be taken back out of the buffer. While the store in progress could
---take long, it waits for that to end, and is still in time for the next.
---@param what string the call that the user made
function Sink:await_turn(what)
  if self.storing and (self.destination.outage or self:is_full()) then self.round_ended:wait(what) end
end

---@private
function Sink:announce_room()
  for _, user in ipairs(self.users) do
    user:on_room()
  end
end

---@private
---@param sync boolean
---@return eddy.Refusal[]?
---@return string? unstored
function Sink:store(sync)
  self:announce_room()
  if self.failure then
    self.buffer:reset()
    return
  end
  local outage = self.destination.outage
  if outage and outage:is_on() and self:find_successor() then return nil, self.buffer:get() end
  local ok, outcome, unstored = xpcall(self.destination.store, errors.capture, self.destination, self.buffer, sync)
  if outage then self:announce_room() end
  if ok then return outcome, unstored end
  self.failure = errors.capture(outcome)
  if self.on_failure then self.on_failure(self.failure) end
end

---@private
---@param refusals eddy.Refusal[]
---@param claims table[]
---@return table<integer, eddy.Refusal[]> # by place in `waiting`, with offsets in that caller's own bytes
function Sink:assign(refusals, claims)
  local refused, index = {}, 1
  for _, refusal in ipairs(refusals) do
    while claims[index] and claims[index].to <= refusal.offset do
      index = index + 1
    end
    local claim = claims[index]
    if claim and claim.from <= refusal.offset then
      refused[claim.place] = refused[claim.place] or {}
      table.insert(
        refused[claim.place],
        { offset = refusal.offset - claim.from, line = refusal.line, err = refusal.err }
      )
    elseif self.on_refusal then
      self.on_refusal(refusal)
    else
      require("eddy.runtime.lifecycle").fail("a record was refused", refusal.err)
    end
  end
  return refused
end

---@private
---@return any[] waiting, table[] claims, boolean sync
function Sink:close_round()
  local waiting, claims, sync = self.waiting, self.claims, self.sync
  self.waiting, self.claims, self.sync, self.round = {}, {}, false, self.round + 1
  return waiting, claims, sync
end

---Adds a round that was not stored to the next of this one.
---@package
---@param text string
---@param waiting any[]
---@param claims table[]
---@param sync boolean
function Sink:take_over(text, waiting, claims, sync)
  local size, count = #self.buffer, #self.waiting
  for _, claim in ipairs(claims) do
    table.insert(self.claims, { place = count + claim.place, from = size + claim.from, to = size + claim.to })
  end
  table.move(waiting, 1, #waiting, count + 1, self.waiting) ---@diagnostic disable-line: deprecated
  self.buffer:put(text)
  self.sync = self.sync or sync
  self:flush()
end

---@private
function Sink:store_round()
  local waiting, claims, sync = self:close_round()
  self.storing = true
  local refusals, unstored = self:store(sync)
  if unstored then
    local later, successor = self.buffer:get(), self:find_successor() or self
    local later_waiting, later_claims, later_sync = self:close_round()
    successor:take_over(unstored, waiting, claims, sync)
    successor:take_over(later, later_waiting, later_claims, later_sync)
  else
    local refused = refusals and self:assign(refusals, claims)
    for index = 1, #waiting, 2 do
      local own = refused and refused[index]
      waiting[index](waiting[index + 1], self.failure or nil, own and own[1].err, own)
    end
  end
  self.storing = false
  self.round_ended:notify()
  -- `print` shares the buffer of standard output, and asks for no store.
  if #self.buffer > 0 then self:flush() end
end

---Has the buffer stored, starting once the fibers that are ready have had their turn.
function Sink:flush() self.rounds:request() end

---Calls back once all that is in the buffer now is stored, or with the error that prevents it.
---@generic T
---@param sync boolean|nil
---@param callback fun(argument: T, err?: eddy.Error, refusal?: eddy.Error, all?: eddy.Refusal[]) must not wait or
---raise. `refusal` is the first of `all`
---@param argument T not nil
---@param own_bytes? integer how much of the buffer's end is the caller's; it is told if a line of that is refused
function Sink:when_stored(sync, callback, argument, own_bytes)
  local count = #self.waiting
  if own_bytes and self.may_refuse then
    self.claims[#self.claims + 1] = { place = count + 1, from = #self.buffer - own_bytes, to = #self.buffer }
  end
  self.waiting[count + 1], self.waiting[count + 2] = callback, argument
  self.sync = self.sync or sync or false
  self:flush()
end

return Sink
