-- What `eddy trace` shows of a rule.
local hooks = require "eddy.rule.hooks"

---@param tracer eddy.Tracer
---@param rule eddy.Rule
return function(tracer, rule)
  tracer:on_detach(hooks.follow(rule, function(start, verb, value)
    if tracer:admits() then tracer:record(rule.name .. ": " .. start:place(), verb, unpack { value }) end
  end))
end
