-- Calls a window's or a join's `run` for one row, as a loop calls a script for an event.
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local future = require "eddy.runtime.future"
local watchdog = require "eddy.runtime.watchdog"

---One call. It is the context that `eddy.emit` and `eddy.event` find.
---@class eddy.RowCall: eddy.Context, eddy.CallSender
---@field script eddy.RowScript
---@field row table
---@field results any[]|false what it has emitted
---@field is_over boolean
---@field core eddy.WindowCore
---@field sent? table<string, integer> the counts of its messages to durable actors
local Call = {}
Call.__index = Call

function Call:share() return self end

function Call:is_durable() return self.script.is_durable end

function Call:prepare_send()
  if self.is_over or not (self.script.is_durable and fiber.can_wait()) then return nil end
  self.sent = self.sent or {}
  return self.core:id_of_running_row(), self.sent
end

function Call:describe()
  local ok, raw = pcall(require("eddy.json").encode, self.row)
  return { source = self.script.what, id = self.script.count, attempt = 1, raw = ok and raw or nil }
end

function Call:emit(value)
  if self.is_over then
    local subject = self.script.what .. ": run had already settled"
    return require("eddy.runtime.report").error(subject, errors.new("late", "eddy.emit was ignored"), "warn")
  end
  if value == nil then return end
  self.results = self.results or {}
  table.insert(self.results, require("eddy.value.message").copy(value))
end

---@class eddy.RowScript
---@field what string
---@field is_durable boolean
---@field count integer of its calls
---@field private call fun(row: table): any
---@field private kind eddy.HandlerKind
local Script = {}
Script.__index = Script

---@param run any a function or a callable table
---@param is_join boolean
---@return fun(row: table): any
local function caller_of(run, is_join)
  local is_plain = type(run) == "function"
  local parameters = debug.getinfo(is_plain and run or getmetatable(run).__call, "u").nparams - (is_plain and 0 or 1)
  local call = is_join and function(row, ...) return run(row.left, row.right, ...) end or run
  if parameters <= (is_join and 2 or 1) then return call end
  return function(row)
    local outcome, is_settled = future.pending(), false
    local function settle(how, value)
      if not is_settled then how(outcome, value) end
      is_settled = true
    end
    call(
      row,
      function(value) settle(future.succeed, value) end,
      function(err) settle(future.fail, errors.capture(err)) end
    )
    return outcome:await()
  end
end

---@param what string names the window
---@param definition eddy.WindowDefinition one with a `run`
---@param is_durable boolean
---@return eddy.RowScript
function Script.new(what, definition, is_durable)
  local call, kind = caller_of(definition.run, definition.shape == "join"), watchdog.kind(what, definition.time_limit)
  return setmetatable({ what = what, is_durable = is_durable, count = 0, call = call, kind = kind }, Script)
end

---May wait.
---@param row table
---@param core eddy.WindowCore which has made it
---@return boolean ok
---@return any value what it settled with, or its error
---@return any[]|false emitted
function Script:run(row, core)
  local current = fiber.current --[[@as eddy.Fiber]]
  local context, kind = current.context, watchdog.heartbeat.kind
  local call = setmetatable({ script = self, row = row, results = false, is_over = false, core = core }, Call)
  self.count = self.count + 1
  fiber.set_context(current, call)
  watchdog.begin(self.kind)
  local ok, value = xpcall(self.call, errors.capture, row)
  watchdog.begin(kind)
  fiber.set_context(current, context)
  call.is_over = true
  if not ok then return false, errors.capture(value), false end
  return true, value, call.results
end

return Script
