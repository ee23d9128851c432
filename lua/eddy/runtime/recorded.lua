-- Calls whose outcomes a durable rule's instance stores, so that a recovery need not make them again.
--
-- The module that defines a call declares it with `wrap`. Its calls go to the cell's recorder, once there is one.

---@class eddy.CallTraits
---@field is_immediate? boolean it waits for nothing outside, so it returns before its outcome is committed
---@field is_hot? boolean it is wrapped only once there is a recorder, so a local that took it earlier is not recorded
---@field target? fun(first: any, second: any): any whom the call goes to, if a string; default: the first argument
---@field arguments? fun(...: any): any what tells apart the calls of tasks that have one target; default: all arguments
---@field ignores_receiver? boolean `target` says all that matters of the first argument
---@field restore? fun(value: any, err?: eddy.Error) gives a stored first result or error its metatables back

---@class eddy.Recorder
---@field perform fun(name: string, traits: eddy.CallTraits, call: function, ...: any): ...
---@field is_replaying fun(): boolean
---@field note_task_error fun(err: eddy.Error)

local recorded = {}

---@type eddy.Recorder|false
local recorder = false
---@type function[]
local pending_wraps = {}

---Declares the owner's functions of those names as recorded calls.
---@param owner table
---@param prefix string for their names, which are stored
---@param names string[]
---@param traits? eddy.CallTraits
function recorded.wrap(owner, prefix, names, traits)
  traits = traits or {}
  if traits.is_hot and not recorder then
    return table.insert(pending_wraps, function() recorded.wrap(owner, prefix, names, traits) end)
  end
  for _, short_name in ipairs(names) do
    local name, call = prefix .. short_name, owner[short_name]
    owner[short_name] = function(...)
      if recorder then return recorder.perform(name, traits, call, ...) end
      return call(...)
    end
  end
end

---Has the context of the running code mark a function that is to run beside it, as a task or for each item of a list.
---@generic F: function
---@param body F
---@param context eddy.Context|false as that function will have it
---@param is_for_items? boolean its argument is an item's index
---@return F
function recorded.branch(body, context, is_for_items)
  return context and context.branch_off and context:branch_off(body, is_for_items) or body
end

---Raises the error of a task, or of a function of `eddy.flow`, in the code that has waited for it.
---@param err eddy.Error
function recorded.raise_from_task(err)
  if recorder then recorder.note_task_error(err) end
  error(err)
end

local is_silent = false

---@param silent boolean whether the code that runs now has run before, as the top level of an earlier version has
function recorded.set_silent(silent) is_silent = silent end

---@param given eddy.Recorder the cell's only one
function recorded.use(given)
  recorder = given
  for _, wrap in ipairs(pending_wraps) do
    wrap()
  end
  -- Compiled code takes the methods of FFI types for constants.
  jit.flush()
end

---@return boolean # whether the running code has run before a restart, and so is to print and log nothing
function recorded.is_replaying() return recorder and (is_silent or recorder.is_replaying()) end

recorded.wrap(math, "math.", { "random" }, { is_immediate = true, is_hot = true })
recorded.wrap(os, "os.", { "time", "date", "clock" }, { is_immediate = true, is_hot = true })

return recorded
