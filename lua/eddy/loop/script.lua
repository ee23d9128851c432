-- What a loop's `script` may be, brought to one form.
local options = require "eddy.base.options"

local script = {}

---@class eddy.Script
---@field call function is given the event, and if `settles_itself`, also `success` and `failure`
---@field settles_itself boolean
---@field takes_failure? boolean false if it has no parameter for that
---@field kind eddy.HandlerKind its time limit
---@field timeout? number|false in place of the loop's
---@field place? integer in its loop's list
---@field is_map? boolean what it returns is handed back rather than written
---@field where? string where the user wrote it
---@field lanes? eddy.Lanes if it stands for a script on other cells

---A declared thing, such as a rule, that stands in a loop's `script` and is no script.
---@class eddy.Attachable
---@field attach fun(self: any, loop: eddy.Loop) on the main cell, as the loop starts and at each reload

---What a loop's rules attach to it. It is given each event before any script, in order, and the loop's `concurrency`,
---`timeout` and `attempts` do not apply to it.
---@class eddy.LoopOperator: eddy.StageHost
---@field open fun(self: any) all are attached
---@field take fun(self: any, slice: eddy.Slice) none of its events is broken. It may wait, and may fail some of them
---@field is_durable fun(self: any): boolean
---@field on_idle fun(self: any) the loop has found nothing to do
---@field on_room fun(self: any) a sink has room again
---@field on_input_end fun(self: any, is_pushed_to: boolean) the source has ended, and each of its events is taken
---@field on_input_lost fun(self: any) likewise, but the source has failed

---@param value any
---@return boolean
function script.is_operator(value) return type(value) == "table" and type(value.attach) == "function" end

---Whether `eddy.script` has declared it.
---@param value any
---@return boolean
local function is_declared(value)
  return type(value) == "table" and rawget(value, "body") ~= nil and value.await_room ~= nil
end

---@param value any
---@return boolean
function script.is(value) return script.is_operator(value) or is_declared(value) or options.is_callable(value) end

---@type eddy.Check
function script.check(value)
  if script.is(value) then return { value } end
  local expected = "a function, or a list of them"
  if not options.list(value) or #value == 0 then return nil, expected end
  for _, each in ipairs(value) do
    if not script.is(each) then return nil, expected end
  end
  return { unpack(value) }
end

---@param call function or a callable table
---@param kind? eddy.HandlerKind
---@return eddy.Script
function script.of_function(call, kind)
  local is_plain = type(call) == "function"
  local info = debug.getinfo(is_plain and call or getmetatable(call).__call, "uS")
  local is_users = info.source:sub(1, 1) == "@"
  return {
    call = call,
    kind = kind or 0,
    settles_itself = info.nparams > (is_plain and 1 or 2),
    takes_failure = info.isvararg or info.nparams > (is_plain and 2 or 3),
    where = is_users and info.source:sub(2) .. ":" .. info.linedefined or nil,
  }
end

---For running on this cell.
---@param given any a function or an `eddy.script`
---@param kind eddy.HandlerKind the loop's
---@param place integer
---@return eddy.Script
function script.here(given, kind, place)
  if not is_declared(given) then return rawset(script.of_function(given, kind), "place", place) end
  local own_kind = require("eddy.runtime.watchdog").kind(('script "%s"'):format(given.name), given.options.time_limit)
  return rawset(script.here(given.body, own_kind, place), "timeout", given.options.timeout)
end

---@param given any a function or an `eddy.script`
---@param settings eddy.LoopSettings
---@return string? # nil if it runs on the main cell
function script.scheduler_of(given, settings)
  local name = settings.scheduler
  if is_declared(given) then name = given.options.scheduler or name or "pool" end
  return name ~= "main" and name ~= "immediate" and name or nil
end

return script
