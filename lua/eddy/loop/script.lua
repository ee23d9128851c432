-- What a loop's `script` may be, brought to one form.
local options = require "eddy.base.options"

local script = {}

---@class eddy.Script
---@field call function is given the event, and if `settles_itself`, also `success` and `failure`
---@field settles_itself boolean
---@field takes_failure? boolean false if it has no parameter for that
---@field times_itself? boolean it enforces the loop's `timeout`
---@field where? string where the user wrote it

---A declared thing, such as a rule, that can serve as a script.
---@class eddy.Attachable
---@field attach fun(self: any, loop: eddy.Loop): eddy.Script? called on the main cell as the loop first starts

---What a loop's rules attach as its `rules`, in place of scripts. They are given each event first, one at a time and in
---order, and the loop's `concurrency`, `timeout` and `attempts` do not apply to them.
---@class eddy.LoopRules
---@field open fun(self: any) all are attached
---@field take fun(self: any, job: eddy.Job) may wait, and may set the job's `err`
---@field on_idle fun(self: any) the loop has found nothing to do
---@field on_room fun(self: any) an outbox has room again
---@field on_input_end fun(self: any, is_pushed_to: boolean) the source has ended, and each of its events is taken

---@param value any
---@return boolean
local function is_attachable(value) return type(value) == "table" and type(value.attach) == "function" end

---@param value any
---@return boolean
function script.is(value) return is_attachable(value) or options.is_callable(value) end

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
---@return eddy.Script
function script.of_function(call)
  local is_plain = type(call) == "function"
  local info = debug.getinfo(is_plain and call or getmetatable(call).__call, "uS")
  local is_users = info.source:sub(1, 1) == "@"
  return {
    call = call,
    settles_itself = info.nparams > (is_plain and 1 or 2),
    takes_failure = info.isvararg or info.nparams > (is_plain and 2 or 3),
    where = is_users and info.source:sub(2) .. ":" .. info.linedefined or nil,
  }
end

---@param given any one of which `script.is`
---@param loop eddy.Loop
---@param index integer its place in the loop's list
---@return eddy.Script?
function script.attach(given, loop, index)
  if is_attachable(given) then return given:attach(loop) end
  local name = loop.plan.options.scheduler
  if not name or name == "main" or name == "immediate" then return script.of_function(given) end
  return require("eddy.loop.pool.caller").attach(loop, name, { kind = "loop", name = loop.name, index = index })
end

return script
