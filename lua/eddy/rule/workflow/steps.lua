-- `cep.step` and `cep.undo`, and the time from which a wait after a step counts.
local clock = require "eddy.runtime.clock"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local native = require "eddy.rule.native"
local options = require "eddy.base.options"

local steps = {}

---A line of execution within an instance: its own coroutine, a task, or one item of an `eddy.flow` call. Its steps
---come in the same order in every replay, however the branches interleave.
---@class eddy.Branch
---@field path string which child it is of which child of the coroutine
---@field children integer
---@field counts table<string, integer?> how many steps of each name it has begun

---@class eddy.Undo
---@field body fun(id: string)
---@field policy eddy.RetryPolicy
---@field place string its branch, and its number there

---The context of a step's function and of its tasks. As it is no eddy.Start, none of their calls is recorded.
---@class eddy.StepContext: eddy.Context, eddy.CallSender
---@field start eddy.Start
---@field instance? eddy.Instance
---@field id string
---@field nested integer how many steps have begun inside this attempt
---@field call? eddy.RecordedCall that of the outermost step, in a durable instance
---@field sent table<string, integer> the counts of this attempt's messages
local Inside = {}
Inside.__index = Inside

function Inside:share()
  self.start.has_tasks = true
  return self
end

function Inside:describe() return self.start:describe() end

function Inside:emit(value) self.start:emit(value) end

function Inside:is_durable() return self.start:is_durable() end

function Inside:prepare_send()
  if self.call and self.start.rule_state.journal.calls.prepare_step_send(self.call, self.id) then
    return self.id, self.sent
  end
end

---@type table<eddy.Fiber, eddy.Branch>
local branches = setmetatable({}, { __mode = "k" })

---@param path string
---@return eddy.Branch
local function new_branch(path) return { path = path, children = 0, counts = {} } end

---@param start eddy.Start
---@return eddy.Branch # the running one. Timers and callbacks share one
local function branch_of(start)
  local running = fiber.current --[[@as eddy.Fiber]]
  local field = running.owner and running.owner.start == start and "branch" or "timer_branch"
  if field == "timer_branch" and branches[running] then return branches[running] end
  start[field] = start[field] or new_branch(field == "branch" and "" or "t")
  return start[field]
end

---@param start eddy.Start
---@param body function
---@param is_for_items? boolean
---@return function # calls `body` in a new branch
function steps.branch_off(start, body, is_for_items)
  local parent = branch_of(start)
  parent.children = parent.children + 1
  local path = parent.path .. "/" .. parent.children
  return function(...)
    branches[fiber.current] = new_branch(is_for_items and path .. "." .. ... or path)
    return body(...)
  end
end

---@param start eddy.Start
---@param name string
---@return string # the same in every replay, and for no other step of that name
local function next_place(start, name)
  local branch = branch_of(start)
  branch.counts[name] = (branch.counts[name] or 0) + 1
  return branch.path .. "#" .. branch.counts[name]
end

steps.next_place = next_place

---@param start eddy.Start
---@return string # of the running branch
function steps.branch_path(start) return branch_of(start).path end

local process_id, last_number = nil, 0

---@return string # that no other instance has, in any process
local function new_prefix()
  process_id, last_number = process_id or require("eddy.base.crypto").random_id(), last_number + 1
  return ("%s-%x"):format(process_id, last_number)
end

steps.new_prefix = new_prefix

---@param running eddy.Fiber
---@param context eddy.Context|false
---@param ok boolean
---@param ... any
---@return any ...
local function leave(running, context, ok, ...)
  fiber.set_context(running, context)
  if not ok then error((...), 0) end
  return ...
end

---Calls the function until it returns or has no attempt left.
---@param start eddy.Start
---@param id string
---@param body fun(id: string): any
---@param policy eddy.RetryPolicy
---@param pause? fun(milliseconds: number)
---@return any ...
local function attempt(start, id, body, policy, pause)
  local running = fiber.current --[[@as eddy.Fiber]]
  local outer, inside = running.context, setmetatable({ start = start, instance = start.instance, id = id }, Inside)
  local journal = start.rule_state.journal
  inside.call = getmetatable(outer) == Inside and (outer --[[@as any]]).call
    or journal and journal.calls.in_progress()
    or nil
  local function call()
    inside.nested, inside.sent = 0, {}
    return body(id)
  end
  fiber.set_context(running, inside)
  return leave(running, outer, pcall(require("eddy.runtime.retry").call, policy, call, pause))
end

---@param start eddy.Start
---@param began number
---@param ok boolean
---@param ... any
---@return any ...
local function count_time(start, began, ok, ...)
  if start.is_stopping and fiber.current.cancelled then require("eddy.rule.workflow.ending").halt(start) end
  -- A replayed step has taken no time, but the wait after it still counts from the present.
  start.stepped_ms = (start.stepped_ms or 0) + math.max(clock.now() - began, 0)
  if not ok then error((...), 0) end
  return ...
end

---@param start eddy.Start
---@param kind "step"|"undo"
---@param name string
---@param place string
---@param body fun(id: string): any
---@param policy eddy.RetryPolicy
---@return any ...
local function run(start, kind, name, place, body, policy)
  local journal = start.rule_state.journal
  local function act(pause)
    start.step_id_prefix = start.step_id_prefix or new_prefix()
    local step = require("eddy.base.hash").of_text(("%s %s %s"):format(kind, name, place))
    return attempt(start, start.step_id_prefix .. "-" .. bit.tohex(step), body, policy, pause)
  end
  start.step, start.since, start.call = name, clock.now(), nil
  if journal then return count_time(start, start.since, pcall(journal.calls.step, kind, name, place, act)) end
  return count_time(start, start.since, pcall(act))
end

---@param what string
---@param body any
---@param given any
---@return any context an eddy.Start or an eddy.StepContext
---@return eddy.RetryPolicy
local function check(what, body, given)
  options.argument(what .. ": the function", options.callable, body)
  local policy = options.check(what, given, require("eddy.runtime.retry").SCHEMA)
  local context = fiber.current and fiber.current.context --[[@as any]]
  if not (context and (context.rule_state or getmetatable(context) == Inside)) then
    errors.raise("invalid", "%s works only in a rule's run", what)
  end
  return context, policy
end

---Calls `body` as `eddy.retry` would. A durable instance records its results, and nothing of what it does.
---@generic A, B, C
---@param name string
---@param body fun(id: string): A, B, C its id is the same for every attempt, and for no other step
---@param given? { attempts?: integer, backoff?: eddy.Duration, timeout?: eddy.Duration }
---@return A, B, C
function steps.step(name, body, given)
  options.argument("cep.step: the name", options.name, name)
  local context, policy = check("cep.step", body, given)
  if getmetatable(context) ~= Inside then return run(context, "step", name, next_place(context, name), body, policy) end
  context.nested = context.nested + 1
  return attempt(context.start, context.id .. "." .. context.nested, body, policy)
end

---Has `body` run as a step if the instance is cancelled, is ended by another, or raises a permanent error.
---@param body fun(id: string)
---@param given? { attempts?: integer, backoff?: eddy.Duration, timeout?: eddy.Duration }
function steps.undo(body, given)
  local start, policy = check("cep.undo", body, given)
  if getmetatable(start) == Inside then
    error(errors.permanent(errors.new("invalid", "cep.undo cannot be used inside a step, which a replay passes over")))
  end
  start.undos = start.undos or {}
  table.insert(start.undos, { body = body, policy = policy, place = next_place(start, "") })
end

---The script of an instance that is ending. A durable one stops at the first undo that fails.
---@type eddy.Script
steps.UNDO_SCRIPT = {
  kind = 0,
  settles_itself = false,
  call = function()
    local start = fiber.current.context --[[@as eddy.Start]]
    for number = #start.undos, 1, -1 do
      local undo = start.undos[number]
      local ok, err = xpcall(run, errors.capture, start, "undo", "undo", undo.place, undo.body, undo.policy)
      if not ok and (start.rule_state.journal or not fiber.can_wait()) then error(err) end
      if not ok then start.report(start.rule_state, err, start:whole_event(), start.source, start.id) end
    end
  end,
}

---The instance is about to begin a wait, and has run a step since its last one or is being replayed.
---@param self eddy.Instance
---@param follows_steps? boolean
function steps.set_wait_start(self, follows_steps)
  local start, handle = self.start, self.engine.handle
  local replay, now = start.replay, native.now(handle, self.slot)
  local from
  if not start.rule_state.rule.timing.time then
    from = (start.stepped_ms or replay and replay.was_resumed) and clock.now() or nil
  elseif follows_steps and start.stepped_ms then
    from = now + start.stepped_ms
  end
  start.stepped_ms = nil
  if self.engine.journal then from = self.engine.journal.calls.wait_start(self, from) end
  if from and from > now then native.set_now(handle, self.slot, from) end
end

return steps
