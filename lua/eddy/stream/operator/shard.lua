-- One cell's part of an operator that is spread over a scheduler. It does what its router's letters say, in order, and
-- reports back. The main cell sends no more while its destination is full, and that bounds what can come from here.
local Deque = require "eddy.base.deque"
local Keepalive = require "eddy.runtime.keepalive"
local Origins = require "eddy.stream.time.origins"
local cell = require "eddy.runtime.cell"
local declarations = require "eddy.runtime.declarations"
local encoder = require "eddy.json.encoder"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local fiber = require "eddy.runtime.fiber"
local lifecycle = require "eddy.runtime.lifecycle"
local mail = require "eddy.runtime.mail"
local message = require "eddy.value.message"
local wait = require "eddy.runtime.wait"
local C = require("eddy.base.host").bind("stream/batch", "stream/time")

local MAIN, STAMP_BYTES = 0, ffi.sizeof "struct time_stamp"

---What has happened since the last one.
---@class eddy.ShardReport
---@field letters integer how many have been dealt with
---@field events integer in those
---@field count integer of results
---@field has_changed boolean its state may have
---@field lines string
---@field times? number[] of the results, if another loop reads them; so for the next two
---@field earliest? number the operator's `earliest_result` at its clock
---@field earliest_held? number and at the end of time
---@field has_cut? boolean it is the last before a cut's answer
---@field next_deadline number
---@field is_saturated boolean

---@class eddy.Shard: eddy.OperatorOutput
---@field number integer its router's
---@field operator eddy.Operator|false false if this cell lacks its specs
---@field members table<integer, eddy.OperatorMember> by the router's numbers
---@field places table<integer, integer> the same members' numbers in this operator
---@field loop string
---@field is_durable? boolean
---@field put_result fun(lines: string.buffer, value: any)
---@field inbox eddy.Deque of letters
---@field clock number
---@field is_driven boolean
---@field report eddy.ShardReport|false one that will be sent before the turn ends
---@field results string.buffer
---@field origins eddy.Origins
---@field events any an array of one `struct timed_events`
local Shard = {}
Shard.__index = Shard

---@type table<integer, eddy.Shard>
local shards = {}
-- So that a shutdown waits for a durable operator that is in a call, whose work would otherwise be done again.
local working = Keepalive.new "work"

---@param clock number
---@return number
function Shard:earliest(clock)
  local operator = self.operator
  if not operator then return math.huge end
  return operator.earliest_result and operator:earliest_result(clock) or clock
end

function Shard:send_report()
  local report, operator = self.report, self.operator
  if not report then return end
  report.lines, self.report = self.results:get(), false
  report.next_deadline = operator and operator:next_deadline() or math.huge
  report.is_saturated = operator and operator:is_saturated()
  if self.needs_times then
    report.earliest, report.earliest_held = self:earliest(self.clock), self:earliest(math.huge)
  end
  mail.post(MAIN, "eddy.stream.operator.shard_router", mail.draft():encode(self.number):encode(report))
end

---@return eddy.ShardReport
function Shard:next_report()
  if not self.report then fiber.spawn(self.send_report, self) end
  self.report = self.report or { letters = 0, events = 0, count = 0, has_changed = false }
  return self.report --[[@as eddy.ShardReport]]
end

function Shard:is_full() return false end

function Shard:on_change()
  self.room:notify()
  self:next_report().has_changed = true
end

function Shard:write(value, time)
  self.put_result(self.results, value)
  self:count_results(1, time)
end

function Shard:takes_lines() return self.put_result == encoder.put_line end

function Shard:write_lines(lines, count, times)
  self.results:put(lines)
  self:count_results(count, times)
end

---@param count integer
---@param times? number|number[]
function Shard:count_results(count, times)
  local report = self.report or self:next_report()
  report.times = report.times or self.needs_times and {} or nil
  for number = 1, report.times and count or 0 do
    report.times[report.count + number] = type(times) == "number" and times or times and times[number] or math.huge
  end
  report.count = report.count + count
end

function Shard:fail(subject, err, event, origin, id, details)
  local letter = mail.draft():encode(self.number)
  local failure =
    { subject = subject, err = mail.portable(err), event = event, origin = origin, id = id, details = details }
  if not pcall(message.pack, letter, failure) then
    failure.event = require "eddy.base.inspect"(event)
    message.pack(letter, failure)
  end
  mail.post(MAIN, "eddy.stream.operator.shard_router#failure", letter)
end

---@class eddy.OpenShard: eddy.Shard
---@field operator eddy.Operator

---What the router can call. Each may give a table of fields for its answer.
local CALLS = {}

---@param self eddy.Shard
function CALLS.open(self, described)
  local kind, members = require(described.module), {}
  for number, given in ipairs(described) do
    -- A second reload may have removed it already.
    local spec = declarations.find(kind.DECLARED_AS, given.name)
    if spec then
      members[#members + 1] = { spec = spec, counts = ffi.cast("int32_t *", given.counts), is_retired = false }
      self.members[number], self.places[number] = members[#members], #members
    elseif declarations.generation == described.generation then
      errors.raise("invalid", 'a cell has not declared the %s "%s"', kind.DECLARED_AS, given.name)
    end
  end
  local context =
    { output = self, loop = described.loop, is_durable = described.is_durable, shard_count = #described.cells }
  for lane, id in ipairs(described.cells) do
    if id == cell.id then context.shard = lane - 1 end
  end
  self.is_durable = described.is_durable
  self.loop, self.operator = described.loop, members[1] and kind.new(members, context) or false
end

---@param self eddy.OpenShard
function CALLS.add_origins(self, added)
  for _, origin in ipairs(added) do
    table.insert(self.origins.list, origin)
  end
end

---@param self eddy.OpenShard
function CALLS.advance(self, times)
  local due = self.operator:next_deadline()
  if due <= times[1] then self:on_change() end
  self.operator:advance(times[1], times[2])
  self.clock = times[1]
end

---@param self eddy.OpenShard
function CALLS.finish(self)
  if not self.operator.finish then return end
  self.operator:finish()
  self:on_change()
end

---@param self eddy.OpenShard
function CALLS.restore(self, given)
  local partition, wanted = require("eddy.store.state").open(given.space, given.partition), {}
  for number, place in pairs(self.places) do
    wanted[place] = given.wanted[number]
  end
  self.operator:restore(partition, wanted)
  partition:close()
end

---@param self eddy.OpenShard
function CALLS.cut(self) return self.operator:cut() end

---@param self eddy.OpenShard
function CALLS.serve(self, request) return { [cell.id] = self.operator:serve(request) } end

function CALLS.confirm(self) self.operator:confirm() end

---@param self eddy.OpenShard
function CALLS.refresh(self, retired)
  for number, member in pairs(self.members) do
    member.is_retired = retired[number]
  end
  self.operator:refresh()
end

---@param self eddy.OpenShard
function CALLS.close(self) self.operator:close() end

---@param call { method: string, argument: any, ticket?: integer }
function Shard:serve(call)
  local ok, value = true, nil
  if self.operator or call.method == "open" then
    ok, value = xpcall(CALLS[call.method], errors.capture, self, call.argument)
  end
  if call.method == "close" then shards[self.number] = nil end
  local report, err = self:next_report(), not ok and mail.portable(errors.capture(value)) or nil
  report.letters = report.letters + 1
  if err and not call.ticket then lifecycle.abort("an operator cannot be spread over cells", err) end
  if not call.ticket then return end
  report.has_cut = call.method == "cut"
  -- The results that a cut covers must arrive before it.
  self:send_report()
  local letter = mail.draft()
  message.pack(letter, { ticket = call.ticket, fields = ok and value or nil, err = err })
  mail.post(MAIN, "eddy.stream.operator.shard_router#answer", letter)
end

---@param run table as its letter had it
function Shard:take(run)
  local events, batch = self.events + 0, ffi.cast("struct batch *", run.batch)
  events.batch, events.first, events.count, events.has_ids = batch, run.first, run.count, run.has_ids
  events.stamps = ffi.cast("const struct time_stamp *", run.stamps)
  self.clock = math.min(self.clock, events.stamps[0].time)
  if self.operator then self.operator:take(events, run.floor) end
  C.batch_release(batch)
  local report = self:next_report()
  report.letters, report.events, report.has_changed = report.letters + 1, report.events + run.count, true
end

function Shard:drive()
  while self.inbox.count > 0 do
    local letter, loop = self.inbox:pop(), self.loop and declarations.find("loop", self.loop)
    self.put_result = loop and loop.plan.put_result or self.put_result
    self.needs_times = self.needs_times or loop and loop.plan.tap ~= false
    local is_durable = self.is_durable
    if is_durable then working:add(1) end
    if letter.method then
      self:serve(letter)
    else
      self:take(letter)
    end
    if is_durable then working:add(-1) end
    if cell.turn_is_over() then pcall(wait.turn, "an operator") end
  end
  self.is_driven = false
end

---@param number integer
---@param letter table
local function enqueue(number, letter)
  local self = shards[number]
    or setmetatable({
      number = number,
      operator = false,
      members = {},
      places = {},
      put_result = encoder.put_line,
      origins = Origins.new(),
      room = wait.signal(),
      inbox = Deque.new(),
      clock = -math.huge,
      is_driven = false,
      report = false,
      results = require("string.buffer").new(),
      events = ffi.new "struct timed_events[1]",
    }, Shard)
  shards[number] = self
  self.inbox:push(letter)
  if not self.is_driven then fiber.spawn(self.drive, self) end
  self.is_driven = true
end

mail.read("eddy.stream.operator.shard#call", function(letter) enqueue(letter:decode(), message.unpack(letter)) end)

mail.read("eddy.stream.operator.shard", function(letter)
  local number, run = letter:decode(), { floor = letter:decode(), batch = letter:decode() }
  run.first, run.count, run.has_ids = letter:decode(), letter:decode(), letter:decode()
  run.stamps = letter:get(run.count * STAMP_BYTES)
  enqueue(number, run)
end)
