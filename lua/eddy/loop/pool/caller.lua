-- The near side of a script that runs on another cell: chooses the cell, sends the event and takes the outcome.
--
--   Crew:send ──request──> eddy.loop.pool.worker ──outcome──> the loop's attempt, a waiting fiber, or a future
--
-- A script that goes on after it has settled answers twice, so that its key is held until it has really ended.
local Slots = require "eddy.base.slots"
local cell = require "eddy.runtime.cell"
local contract = require "eddy.stream.contract"
local declarations = require "eddy.runtime.declarations"
local fiber = require "eddy.runtime.fiber"
local future = require "eddy.runtime.future"
local mail = require "eddy.runtime.mail"
local message = require "eddy.value.message"
local scheduler = require "eddy.runtime.scheduler"

local caller = {}

-- A loop keeps about this much work under way for each thread: enough to batch short scripts, and little enough that
-- long ones do not pile up ahead of a shutdown or hold messages that another consumer could take.
local BACKLOG_MS, MOST_A_THREAD = 2, 256
local SHORT_MS = 0.05

---How any cell finds the script among its declarations.
---@class eddy.ScriptReference
---@field kind "loop"|"script"
---@field name string
---@field index integer

---@class eddy.Request
---@field waiter? eddy.Fiber
---@field attempt? eddy.Attempt if it is a loop's
---@field future? eddy.Future
---@field room? eddy.Signal told when it has ended
---@field crew? eddy.Crew|false
---@field lane? integer
---@field number? integer

---One script's share of a scheduler.
---@class eddy.Crew
---@field scheduler eddy.Scheduler
---@field heading string the start of each request
---@field timeout_ms number?
---@field loads integer[] requests under way, by lane from 1
---@field under_way integer
---@field mean_ms number how long the script has lately taken
local Crew = {}
Crew.__index = Crew

local requests, body = Slots.new(), require("string.buffer").new()

---@param name string a scheduler's
---@param reference eddy.ScriptReference
---@param timeout_ms? number
---@return eddy.Crew
function caller.crew(name, reference, timeout_ms)
  local chosen, loads = scheduler.resolve(name), {}
  for lane = 1, chosen.lanes do
    loads[lane] = 0
  end
  return setmetatable({
    scheduler = chosen,
    heading = ("%d %s %d %s"):format(declarations.generation, reference.kind, reference.index, reference.name),
    timeout_ms = timeout_ms,
    loads = loads,
    under_way = 0,
    mean_ms = BACKLOG_MS,
  }, Crew)
end

---Ties go to the first, so that a light load starts few cells. Short scripts need no more cells than threads to even
---out, and travel in larger batches so.
---@return integer lane
function Crew:least_loaded()
  local loads, best = self.loads, 1
  for lane = 2, self.mean_ms < SHORT_MS and math.min(self.scheduler.threads, #loads) or #loads do
    if loads[lane] < loads[best] then best = lane end
  end
  return best - 1
end

---@param letter string.buffer
---@param event any
---@param job eddy.Job
local function put_event(letter, event, job)
  local origin, ticket = job.origin, job.ticket
  local source, id = contract.locate(origin, ticket)
  letter:encode(job.plan.options.on_success ~= nil):encode(origin.durable or false):encode(origin.unit)
  letter:encode(source):encode(id):encode(job.attempt)
  if origin.put_raw then
    origin:put_raw(ticket, letter)
  else
    local raw = job:describe().raw
    letter:encode(raw and #raw or false):put(raw or "")
  end
  -- A key function may have changed the event too.
  local is_as_read = not job.plan.map and type(job.plan.options.key) ~= "function"
  if origin.put_packed and is_as_read then return origin:put_packed(ticket, letter) end
  message.pack(letter, event)
end

---Raises, and sends nothing, if the event is no message.
---@param request eddy.Request
---@param event any
---@param job? eddy.Job
function Crew:send(request, event, job)
  -- One key always meets one cell, so a script can keep that key's state in a local.
  local lane = job and job.plan.read_key and self.scheduler:lane_of_key(job.key) or self:least_loaded()
  local to = self.scheduler:lane(lane)
  body:reset():encode(self.heading):encode(self.timeout_ms or job and job:setting "timeout" or false):encode(job ~= nil)
  if job then
    put_event(body, event, job)
  else
    message.pack(body, event)
  end
  local number = requests:add(request)
  mail.post(to, "eddy.loop.pool.worker", mail.draft():encode(number):encode(#body):put(body))
  request.crew, request.lane, request.number = self, lane, number
  self.loads[lane + 1], self.under_way = self.loads[lane + 1] + 1, self.under_way + 1
  cell.load.work = cell.load.work + 1
end

---The waiter has been cancelled, and so the script is.
---@param request eddy.Request
---@param waiter eddy.Fiber
function caller.cancel(request, waiter)
  request.waiter, request.attempt = nil, nil
  local letter = mail.draft():encode(request.number)
  message.pack(letter, mail.portable(waiter.cancelled --[[@as eddy.Error]]))
  mail.post(request.crew.scheduler:lane(request.lane), "eddy.loop.pool.worker#cancel", letter)
end

---@param request eddy.Request
---@param has_ended boolean
---@param err? eddy.Error
---@param value? any
local function take_outcome(request, has_ended, err, value)
  local waiter = request.waiter
  if request.attempt then return request.attempt:settle_as(has_ended, err, value) end
  request.waiter = nil
  if waiter and err then
    fiber.fail(waiter, err)
  elseif waiter then
    fiber.wake(waiter, value)
  elseif request.future and err then
    future.fail(request.future, err)
  elseif request.future then
    future.succeed(request.future, value)
  end
end

---@param request eddy.Request
---@param letter string.buffer
local function take_lines(request, letter)
  local count = letter:decode() --[[@as integer]]
  if count == 0 then return end
  local size = letter:decode() --[[@as integer]]
  if request.attempt then request.attempt:add_lines((letter:ref()), size, count) end
  letter:skip(size)
end

---@param request eddy.Request
---@param took_ms number
local function take_end(request, took_ms)
  local crew = request.crew --[[@as eddy.Crew]]
  requests:remove(request.number)
  crew.loads[request.lane + 1], crew.under_way = crew.loads[request.lane + 1] - 1, crew.under_way - 1
  crew.mean_ms = crew.mean_ms + (took_ms - crew.mean_ms) / 32
  cell.load.work = cell.load.work - 1
  if request.room then request.room:notify() end
  if request.waiter then fiber.wake(request.waiter) end
end

mail.read("eddy.loop.pool.caller", function(letter)
  local request = requests:get(letter:decode() --[[@as number]])
  local took_ms = letter:decode() --[[@as number|false]]
  local succeeded = letter:decode()
  if succeeded then
    take_lines(request, letter)
    local value = nil
    if letter:decode() then value = message.unpack(letter) end
    take_outcome(request, took_ms ~= false, nil, value)
  elseif succeeded == false then
    take_outcome(request, took_ms ~= false, message.unpack(letter))
  end
  if took_ms then take_end(request, took_ms) end
end)

---@param crew eddy.Crew
---@return integer # the concurrency that keeps its threads busy
local function filling(crew)
  local threads = crew.scheduler.threads
  local least = math.max(crew.scheduler.lanes, 2 * threads)
  if cell.is_virtual then return least end
  return math.max(least, math.floor(threads * math.min(BACKLOG_MS / crew.mean_ms, MOST_A_THREAD)))
end

---The stand-in that a loop runs on the main cell.
---@param loop eddy.Loop
---@param name string a scheduler's
---@param reference eddy.ScriptReference
---@param timeout_ms? number in place of the loop's
---@return eddy.Script
function caller.attach(loop, name, reference, timeout_ms)
  local crew, adapts = caller.crew(name, reference, timeout_ms), not loop.plan.options.concurrency
  local what = ('the script on "%s"'):format(name)
  local function call(event)
    local waiter = fiber.prepare(what)
    local request = { waiter = waiter, attempt = waiter.context, crew = false, lane = 0, number = 0 }
    if adapts then loop.concurrency = filling(crew) end
    crew:send(request, event, waiter.owner)
    fiber.suspend(waiter, caller.cancel, request)
  end
  return { call = call, settles_itself = false, times_itself = true }
end

return caller
