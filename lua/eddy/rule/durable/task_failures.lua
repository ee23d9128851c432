-- Finds which call of a task an instance's error came from, so that a resume makes that call again.
--
-- The record notes when such an error reaches the instance's own coroutine. The calls that the instance made before
-- then stand, and those after it may lie on a path that only the failure led to.
local history = require "eddy.rule.durable.history"
local steps = require "eddy.rule.workflow.steps"
local C = require("eddy.base.host").bind "rule/journal"

---@class eddy.TaskFailure
---@field label string its call's
---@field message string its error's
---@field waits? integer the instance's count of waits when the error reached it; nil until then
---@field is_noted? boolean the record has an entry for that moment

---@class eddy.TaskFailures
---@field by_error table<eddy.Error, eddy.TaskFailure>
---@field by_label table<string, eddy.TaskFailure> for each label whose latest call has failed
---@field by_branch table<string, eddy.TaskFailure> for each branch whose latest call has failed
---@field [integer] eddy.TaskFailure those whose errors have reached the instance, in that order

local task_failures = {}

---A task is about to see the outcome of its call.
---@param call eddy.RecordedCall
---@param err? any what the call raises
function task_failures.note_outcome(call, err)
  local start = call.start
  if start.replay and not err then start.replay:note_task_success(call.label) end
  if not (err or start.task_failures) then return end
  local known = start.task_failures or { by_error = setmetatable({}, { __mode = "k" }), by_label = {}, by_branch = {} }
  local failure = err and { label = call.label, message = type(err) == "table" and err.message or tostring(err) } or nil
  start.task_failures, known.by_label[call.label], known.by_branch[steps.branch_path(start)] = known, failure, failure
  if type(err) == "table" then known.by_error[err] = failure end
end

---The instance's own coroutine is about to be given the error of one of its tasks.
---@param instance eddy.Instance
---@param err eddy.Error
function task_failures.note_arrival(instance, err)
  local start, replay = instance.start, instance.start.replay
  local failure = start.task_failures and start.task_failures.by_error[err]
  if not failure or failure.waits then return end
  local label, is_behind = history.ARRIVAL .. failure.label, replay and replay:is_behind()
  failure.waits = start.waits or 0
  table.insert(start.task_failures, failure)
  if replay and replay:has(label) then
    failure.is_noted = replay:recall(start, label, false) ~= nil
  elseif not (is_behind or start.is_stopping) then
    failure.is_noted = true
    history.note(instance.engine, instance.slot, C.ENTRY_CALL, label .. "\0")
  end
end

---@param start eddy.Start
---@param err eddy.Error what the instance has raised
---@param alike string[] the labels of the latest calls that have failed with the same message
---@return string[]? labels to make void, the call's first; nil unless a task gave the error since the last wait
function task_failures.find(start, err, alike)
  local known = start.task_failures
  local cause, latest = known and known.by_error[err], known and known[#known]
  -- The instance may have put the error's message into one of its own. A later call that failed so comes first.
  cause = cause or not alike[1] and latest and err.message:find(latest.message, 1, true) and latest or nil
  if not (known and cause and cause.waits == (start.waits or 0) and known.by_label[cause.label] == cause) then
    return nil
  end
  local labels, is_last = { cause.label }, {}
  -- The calls whose errors arrived later are made again too. The cause's arrival is made void last, so that all which
  -- followed counts as coming of that error.
  for place = #known, 1, -1 do
    local failure = known[place]
    local is_made_again = known.by_label[failure.label] == failure
    if is_made_again and failure ~= cause then labels[#labels + 1] = failure.label end
    if is_made_again and failure.is_noted then labels[#labels + 1] = history.ARRIVAL .. failure.label end
    if failure == cause then break end
  end
  for _, failure in pairs(known.by_branch) do
    is_last[failure.label] = failure ~= cause and not failure.waits
  end
  -- A task that has gone on to another call has dealt with its failure.
  for _, label in ipairs(alike) do
    if is_last[label] then
      labels[#labels + 1], is_last[label] = label, nil
    end
  end
  return labels
end

return task_failures
