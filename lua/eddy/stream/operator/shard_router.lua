-- An operator whose keys are spread over a scheduler's cells. The stage stays on the main cell, and each shard is sent
-- every run of events by reference, so it sees its keys' events in the same order and at the same times as a single
-- operator would. The main cell reads no key.
--
--   router ──events, the clock, calls──> stream/operator/shard.lua ──results, failures, its next deadline──> the set
local Keepalive = require "eddy.runtime.keepalive"
local Slots = require "eddy.base.slots"
local declarations = require "eddy.runtime.declarations"
local ffi = require "ffi"
local future = require "eddy.runtime.future"
local mail = require "eddy.runtime.mail"
local message = require "eddy.value.message"
local scheduler = require "eddy.runtime.scheduler"
local C = require("eddy.base.host").bind("stream/batch", "stream/time")

-- Enough to keep a shard busy while the main cell waits for a core.
local MOST_UNDER_WAY = 16384
local STAMP_BYTES = ffi.sizeof "struct time_stamp"

---@class eddy.ShardLink
---@field cell integer
---@field letters integer that it has yet to report on
---@field events integer in those
---@field next_deadline number as it last reported, as is the next
---@field is_saturated boolean
---@field earliest? number as in its last report, as is the next
---@field earliest_held? number
---@field is_cutting? boolean it has been asked for a cut, and has not made it

---@class eddy.ShardRouter: eddy.Operator
---@field package set eddy.OperatorSet
---@field package links table<integer, eddy.ShardLink> by cell
---@field private number integer
---@field private members eddy.OperatorMember[]
---@field private origins_told integer
---@field private count integer of shards
---@field private declared_as string
---@field private may_wait? false|fun(spec: eddy.OperatorSpec): boolean its kind's, if it is durable
---@field private time number the last that it sent
---@field private is_level? boolean every shard has been told that time, and not only the one with the last event
local Router = {}
Router.__index = Router

---@type table<integer, eddy.ShardRouter>, integer
local routers, last_number = {}, 0
local answers, working = Slots.new(), Keepalive.new "work"

---@param pointer ffi.cdata*
---@return number
local function address_of(pointer)
  return tonumber(ffi.cast("uintptr_t", pointer)) --[[@as number]]
end

---@private
---@param route string
---@param letter string.buffer
---@param event_count integer
function Router:post(route, letter, event_count)
  for _, link in pairs(self.links) do
    link.letters, link.events = link.letters + 1, link.events + event_count
    working:add(1)
    mail.post(link.cell, route, letter)
  end
end

---Has each shard's method called, after all that was sent before.
---@private
---@param method string
---@param argument? any
---@param ticket? integer to answer with
function Router:tell(method, argument, ticket)
  local letter = mail.draft():encode(self.number)
  message.pack(letter, { method = method, argument = argument, ticket = ticket })
  self:post("eddy.stream.operator.shard#call", letter, 0)
end

---@private
---@param method string
---@param argument? any
---@return eddy.Future # of one table, with the fields of all the shards' answers
function Router:ask(method, argument)
  local answer = { future = future.pending(), fields = {}, left = self.count }
  future.watch(answer.future, type)
  self:tell(method, argument, answers:add(answer))
  return answer.future
end

---@private
---@return boolean[] # for each member, whether it is retired
function Router:list_retired()
  local retired = {}
  for number, member in ipairs(self.members) do
    -- A reload removes a declaration at once, and retires its member only when the events in hand are dealt with.
    retired[number] = member.is_retired or not declarations.find(self.declared_as, member.spec.name)
  end
  return retired
end

---@param members eddy.OperatorMember[]
---@param context eddy.OperatorContext
---@param name string a scheduler's
---@return eddy.ShardRouter
function Router.new(members, context, name)
  local set, chosen, spec = context.output, scheduler.resolve(name), members[1].spec ---@cast set eddy.OperatorSet
  local self = { set = set, members = members, links = {}, origins_told = 0, time = -math.huge }
  local kind = require(spec.module)
  self.count = spec.key and not kind.NEEDS_ONE_SHARD and math.min(chosen.lanes, chosen.threads) or 1
  self.declared_as, self.may_wait = kind.DECLARED_AS, context.is_durable and kind.may_wait
  last_number = last_number + 1
  self.number, routers[last_number] = last_number, setmetatable(self, Router)
  local described = { module = spec.module, loop = set.port.name, is_durable = context.is_durable, cells = {} }
  described.generation = declarations.generation
  for number, member in ipairs(members) do
    described[number] = { name = member.spec.name, counts = address_of(member.counts) }
  end
  for lane = 1, self.count do
    local id = chosen:lane(lane - 1)
    described.cells[lane] = id
    self.links[id] = { cell = id, letters = 0, events = 0, next_deadline = math.huge, is_saturated = false }
  end
  self:tell("open", described)
  return self
end

---@private
function Router:tell_origins()
  local list = self.set.origins.list
  if self.origins_told == #list then return end
  local added = {}
  for number = self.origins_told + 1, #list do
    added[#added + 1] = list[number]
  end
  self.origins_told = #list
  self:tell("add_origins", added)
end

---@private
---@return boolean
function Router:is_behind()
  -- What is under way must be dealt with before the next checkpoint, and so before a shutdown ends.
  local most = self.may_wait and self.may_wait(self.members[1].spec) and 1 or MOST_UNDER_WAY
  for _, link in pairs(self.links) do
    if link.events >= most then return true end
  end
  return self.set:is_full()
end

function Router:take(events, floor)
  while self:is_behind() do
    if not pcall(self.set.room.wait, self.set.room, "an operator") then return false end
  end
  self:tell_origins()
  for _ = 1, self.count do
    C.batch_retain(ffi.cast("struct batch *", events.batch))
  end
  local letter = mail.draft():encode(self.number):encode(floor):encode(address_of(events.batch))
  letter:encode(events.first):encode(events.count):encode(events.has_ids)
  self:post("eddy.stream.operator.shard", letter:putcdata(events.stamps, events.count * STAMP_BYTES), events.count)
  self.time = events.stamps[events.count - 1].time
  self.is_level = false
  mail.flush()
  return true
end

function Router:advance(clock, floor)
  if self.is_level and clock <= self.time then return true end
  self.time, self.is_level = clock, true
  self:tell("advance", { clock, floor })
  return true
end

function Router:finish()
  self:tell "finish"
  return true
end

function Router:restore(_, wanted)
  self:tell_origins()
  self:ask("restore", { space = self.set.port.what, partition = self.set.partition or 0, wanted = wanted }):await()
end

function Router:cut()
  for _, link in pairs(self.links) do
    link.is_cutting = true
  end
  return self:ask "cut"
end

function Router:earliest_result(clock)
  local earliest = clock
  for _, link in pairs(self.links) do
    local is_beyond = link.letters == 0 and clock > self.time
    -- A window's results are a millisecond before its end.
    earliest =
      math.min(earliest, is_beyond and math.min(link.earliest_held or clock, clock - 1) or link.earliest or -math.huge)
  end
  return earliest
end

---@return table<integer, any> # each shard's answer, by cell
function Router:serve(request) return self:ask("serve", request):await() end

function Router:confirm() self:tell "confirm" end

function Router:refresh() self:tell("refresh", self:list_retired()) end

function Router:close()
  self:ask("close"):await()
  routers[self.number] = nil
end

function Router:next_deadline()
  local deadline = math.huge
  for _, link in pairs(self.links) do
    -- A shard that has letters left will report again.
    if link.letters == 0 then deadline = math.min(deadline, link.next_deadline) end
  end
  return deadline
end

function Router:is_saturated()
  for _, link in pairs(self.links) do
    if link.is_saturated then return true end
  end
  return false
end

function Router:is_busy()
  for _, link in pairs(self.links) do
    if link.events > 0 then return true end
  end
  return false
end

mail.read("eddy.stream.operator.shard_router", function(letter, from)
  local self, report = routers[letter:decode()], letter:decode() --[[@as eddy.ShardReport]]
  working:add(-report.letters)
  if not self then return end
  local link = self.links[from]
  link.letters, link.events = link.letters - report.letters, link.events - report.events
  link.next_deadline, link.is_saturated = report.next_deadline, report.is_saturated
  if report.count > 0 then self.set:write_lines(report.lines, report.count, report.times, link.is_cutting) end
  link.earliest, link.earliest_held = report.earliest, report.earliest_held
  link.is_cutting = link.is_cutting and not report.has_cut
  self.set:on_change(not report.has_changed)
end)

mail.read("eddy.stream.operator.shard_router#failure", function(letter)
  local self, failure = routers[letter:decode()], message.unpack(letter)
  if self then
    self.set:fail(failure.subject, failure.err, failure.event, failure.origin, failure.id, failure.details)
  end
end)

mail.read("eddy.stream.operator.shard_router#answer", function(letter)
  local reply = message.unpack(letter)
  local answer = answers:get(reply.ticket)
  for key, value in pairs(reply.fields or {}) do
    answer.fields[key] = value
  end
  answer.left, answer.err = answer.left - 1, answer.err or reply.err
  if answer.left > 0 then return end
  answers:remove(reply.ticket)
  if answer.err then
    future.fail(answer.future, answer.err)
  else
    future.succeed(answer.future, answer.fields)
  end
end)

return Router
