-- Takes a request from outside the stream, such as the cancellation of an instance, to the operators that run a spec.
-- It is for a handler on the main cell.
local OperatorSet = require "eddy.stream.operator.set"
local state = require "eddy.store.state"

local requests = {}

---@class eddy.OperatorRequest
---@field what string the spec's
---@field key? any it concerns only the operator that has this key
---@field changes_state? boolean it is served between two batches, and answered once its effect is committed

---@param timeline eddy.Timeline
---@param what string
---@return boolean
local function runs(timeline, what)
  for _, member in ipairs(timeline.members) do
    if member.spec.what == what then return true end
  end
  return false
end

---@param set eddy.OperatorSet
---@param request eddy.OperatorRequest
---@param answers any[] gains one for each operator or shard
local function ask(set, request, answers)
  for _, timeline in ipairs(set.timelines) do
    if runs(timeline, request.what) then
      local given = timeline.operator:serve(request)
      for _, answer in pairs(timeline.scheduler and given or { given }) do
        answers[#answers + 1] = answer
      end
    end
  end
end

---@param request eddy.OperatorRequest
---@param partition? integer default: all that this process has
---@return any[] answers one from each operator or shard that runs the spec; none if this process lacks the partition
function requests.send(request, partition)
  local answers = {}
  for _, set in ipairs(OperatorSet.list(partition)) do
    local is_concerned = false
    for _, timeline in ipairs(set.timelines) do
      is_concerned = is_concerned or runs(timeline, request.what)
    end
    if is_concerned and request.changes_state then
      set:drive(ask, set, request, answers)
      set:on_change()
      if set.checkpoint and not set.checkpoint:await_commit() then
        error(state.refusal(("this process no longer stores the state of %s"):format(request.what)))
      end
    elseif is_concerned then
      ask(set, request, answers)
    end
  end
  return answers
end

---@type fun(request: eddy.OperatorRequest): any[]
local send_everywhere = requests.send

---A cluster calls this as it starts.
---@param send fun(request: eddy.OperatorRequest): any[] reaches the partitions of other processes too
function requests.route_with(send) send_everywhere = send end

---@param request eddy.OperatorRequest
---@return any[] answers
function requests.send_everywhere(request) return send_everywhere(request) end

return requests
