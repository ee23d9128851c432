-- `eddy.flow`: control flow over functions that may wait. Results keep input order; the first failure cancels the rest.
local count_keys = require "table.nkeys"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local fiber_runner = require "eddy.runtime.fiber_runner"
local guard = require "eddy.runtime.guard"
local options = require "eddy.base.options"
local recorded = require "eddy.runtime.recorded"
local watchdog = require "eddy.runtime.watchdog"

local flow = {}

---One call's workers. Each takes the next index until none is left, and another starts only when all are waiting.
---@class eddy.FlowGroup
---@field count integer
---@field limit number
---@field step fun(index: integer): boolean? true ends the call early
---@field context eddy.Context|false
---@field taken integer
---@field workers eddy.Fiber[]
---@field working integer
---@field starting boolean whether a worker has been spawned and has yet to run
---@field over boolean
---@field failure? eddy.Error
---@field caller eddy.Fiber|false while it waits

-- Here tail calls stand for short loops, which would keep their callers from being compiled.

---@param workers eddy.Fiber[]
---@param index integer
---@param err eddy.Error
local function cancel_from(workers, index, err)
  local worker = workers[index]
  if not worker then return end
  if worker ~= fiber.current then fiber.cancel(worker, err) end
  return cancel_from(workers, index + 1, err)
end

---@param group eddy.FlowGroup
local function cancel_workers(group)
  group.over = true
  cancel_from(group.workers, 1, errors.bare("cancelled", "its result is no longer needed"))
end

---@type fun(group: eddy.FlowGroup)
local add_worker

---@param worker eddy.Fiber
local function on_suspend(worker) add_worker(worker.owner) end

---@param group eddy.FlowGroup
local function take_steps(group)
  if group.over or group.taken == group.count then return end
  local self = fiber.current --[[@as eddy.Fiber]]
  group.taken = group.taken + 1
  fiber.on_next_wait(self, on_suspend)
  watchdog.begin(self.kind)
  local ok, result = xpcall(group.step, errors.capture, group.taken)
  local err = not ok and errors.capture(result) or nil
  if group.over then
    if err and err.kind ~= "cancelled" then guard.report("a cancelled step of eddy.flow failed", err) end
  elseif result then
    group.failure = err
    cancel_workers(group)
  end
  return take_steps(group)
end

---@param group eddy.FlowGroup
local function work(group)
  group.starting = false
  take_steps(group)
  group.working = group.working - 1
  if group.caller and (group.working == 0 or group.over) then fiber.wake(group.caller) end
end

function add_worker(group)
  if group.starting or group.over or group.taken == group.count or group.working >= group.limit then return end
  local worker = fiber.spawn(work, group)
  fiber.set_context(worker, group.context)
  fiber.set_owner(worker, group)
  group.workers[#group.workers + 1], group.working, group.starting = worker, group.working + 1, true
end

---As `options.argument`, but the argument's name is put together only if it is wrong.
---@param what string
---@param which string
---@param check eddy.Check
---@param value any
local function check_argument(what, which, check, value)
  if check(value) == nil then options.argument(what .. ": " .. which, check, value) end
end

---@param what string
---@param count integer
---@param limit? integer
---@param step fun(index: integer): boolean?
local function run_steps(what, count, limit, step)
  if limit == nil then limit = math.huge end
  check_argument(what, "the limit", options.count, limit)
  local caller = fiber.prepare(what)
  if count == 0 then return end
  local context = fiber.shared_context()
  ---@type eddy.FlowGroup
  local group = {
    count = count,
    limit = limit,
    step = recorded.branch(step, context, true),
    context = context,
    taken = 0,
    workers = {},
    working = 0,
    starting = false,
    over = false,
    caller = caller,
  }
  add_worker(group)
  fiber_runner.suspend_briefly(caller)
  group.caller = false
  if caller.cancelled or caller.failure then cancel_workers(group) end
  fiber.end_wait(caller)
  if group.failure then recorded.raise_from_task(group.failure) end
end

---@param what string
---@param list any
---@param each any
local function check_list_and_function(what, list, each)
  check_argument(what, "the first argument", options.list, list)
  check_argument(what, "the second argument", options.callable, each)
end

---@param list table
---@param count integer
---@return boolean # whether that many of its first items are functions
local function has_functions(list, count)
  if count == 0 then return true end
  if type(list[count]) ~= "function" then return false end
  return has_functions(list, count - 1)
end

---@param what string
---@param steps any
local function check_steps(what, steps)
  if type(steps) == "table" and has_functions(steps, count_keys(steps)) then return end
  check_argument(what, "the first argument", options.list, steps)
  for index, step in ipairs(steps) do
    if not options.is_callable(step) then options.argument(what .. ": step " .. index, options.callable, step) end
  end
end

---@return any[] # written as `[]` if it stays empty
local function new_list() return require("eddy.json").array() end

---Calls each function in turn.
---@param steps (fun(): any)[]
---@return any[] results
function flow.series(steps)
  check_steps("flow.series", steps)
  local results = new_list()
  for index, step in ipairs(steps) do
    results[index] = step()
  end
  return results
end

---@param steps (fun(): any)[]
---@param limit? integer how many run at once; default: all
---@return any[] results
function flow.parallel(steps, limit)
  check_steps("flow.parallel", steps)
  local results = new_list()
  run_steps("flow.parallel", #steps, limit, function(index) results[index] = steps[index]() end)
  return results
end

---The outcome of the first function to end, be it a failure.
---@param steps (fun(): any)[]
---@return any
function flow.race(steps)
  check_steps("flow.race", steps)
  if #steps == 0 then errors.raise("invalid", "flow.race needs at least one function") end
  local winner
  run_steps("flow.race", #steps, nil, function(index)
    local result = steps[index]()
    winner = winner or { result }
    return true
  end)
  return winner[1]
end

---@param steps function[]
---@param index integer
---@param ... any
---@return any ...
local function fall(steps, index, ...)
  if index > #steps then return ... end
  return fall(steps, index + 1, steps[index](...))
end

---Calls each function with what the one before returned, the first with `...`.
---@param steps function[]
---@param ... any
---@return any ...
function flow.waterfall(steps, ...)
  check_steps("flow.waterfall", steps)
  return fall(steps, 1, ...)
end

---@param what string
---@param list any[]
---@param each fun(item: any, index: integer): any
---@param limit? integer
---@return any[]
local function map(what, list, each, limit)
  check_list_and_function(what, list, each)
  local results = new_list()
  run_steps(what, #list, limit, function(index) results[index] = each(list[index], index) end)
  return results
end

---@generic T, R
---@param list T[]
---@param each fun(item: T, index: integer): R?
---@param limit? integer how many run at once; default: all
---@return R[]
function flow.map(list, each, limit) return map("flow.map", list, each, limit) end

---@generic T
---@param list T[]
---@param keeps fun(item: T, index: integer): any
---@param limit? integer
---@return T[]
function flow.filter(list, keeps, limit)
  local verdicts, kept = map("flow.filter", list, keeps, limit), new_list()
  for index, item in ipairs(list) do
    if verdicts[index] then kept[#kept + 1] = item end
  end
  return kept
end

---Whether `test` gives the wanted verdict for any item. The first such verdict cancels the rest.
---@param what string
---@param list any[]
---@param test fun(item: any, index: integer): any
---@param limit? integer
---@param wanted boolean
---@return boolean
local function finds(what, list, test, limit, wanted)
  check_list_and_function(what, list, test)
  local found = false
  run_steps(what, #list, limit, function(index)
    local decides = not test(list[index], index) ~= wanted
    found = found or decides
    return decides
  end)
  return found
end

---@generic T
---@param list T[]
---@param test fun(item: T, index: integer): any
---@param limit? integer
---@return boolean
function flow.some(list, test, limit) return finds("flow.some", list, test, limit, true) end

---@generic T
---@param list T[]
---@param test fun(item: T, index: integer): any
---@param limit? integer
---@return boolean
function flow.every(list, test, limit) return not finds("flow.every", list, test, limit, false) end

---@generic T, R
---@param list T[]
---@param combine fun(total: R, item: T): R
---@param initial R
---@return R
function flow.reduce(list, combine, initial)
  check_list_and_function("flow.reduce", list, combine)
  local total = initial
  for _, item in ipairs(list) do
    total = combine(total, item)
  end
  return total
end

return flow
