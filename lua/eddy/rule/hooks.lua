-- Where a trace can watch rules.
local Hook = require "eddy.base.hook"

local hooks = {
  ---`(start, verb, value)` for each step of instances: "starts", "tests", a wait's outcome, "result", "failed", "ends".
  ---For "passes over" the value is an event's place, and the event and what the host's `explain` gives follow.
  progress = Hook.new(),
}

---How many traces follow each rule. A traced rule has no dormant instances, whose start would show only at their end.
---@type table<eddy.Rule, integer?>
hooks.traced = setmetatable({}, { __mode = "k" })

---@param rule eddy.Rule
---@param change integer
local function count_traces(rule, change)
  local count = (hooks.traced[rule] or 0) + change
  hooks.traced[rule] = count > 0 and count or nil
  for engine in pairs(rule.engines) do
    engine:refresh(rule)
  end
end

---@param rule eddy.Rule
---@param listener fun(start: eddy.Start, verb: string, ...: any) for that rule's `progress`
---@return fun() remove
function hooks.follow(rule, listener)
  count_traces(rule, 1)
  local remove = hooks.progress:listen(function(start, ...)
    if start.rule_state.rule == rule then listener(start, ...) end
  end)
  return function()
    remove()
    count_traces(rule, -1)
  end
end

return hooks
