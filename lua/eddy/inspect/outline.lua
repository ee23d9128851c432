-- What the app declares and how it is joined together, from which the inspector draws its diagram.
local declarations = require "eddy.runtime.declarations"
local json = require "eddy.json"
local shown = require "eddy.inspect.shown"

---@param loop eddy.Loop
---@param described table gains `from`, `to` and `operators`
local function describe_loop(loop, described)
  local options, from, to, operators = loop.plan.options, json.array(), json.array(), json.array()
  for index, source in ipairs(loop:sources()) do
    from[index] = shown.address(source.name)
  end
  if options.has_own_to or not next(loop.plan.readers) then to[1] = { address = shown.address(options.to.name) } end
  for _, route in ipairs(options.routes or {}) do
    to[#to + 1] = { address = shown.address(route.target.name), route = route.name }
  end
  if options.failed then to[#to + 1] = { address = shown.address(options.failed.name), is_failed = true } end
  for _, script in ipairs(options.script) do
    if require("eddy.loop.script").is_operator(script) then operators[#operators + 1] = script.name end
  end
  described.from, described.to, described.operators = from, to, operators
  described.is_started, described.scheduler = loop:is_started(), options.scheduler
end

---@return { declared: table[], latency_bounds: number[] }
return function()
  local declared = json.array()
  for _, entry in ipairs(declarations.live().entries) do
    local described = { kind = entry.kind, name = entry.name, where = entry.where }
    if entry.kind == "loop" then
      describe_loop(entry.value --[[@as eddy.Loop]], described)
    end
    declared[#declared + 1] = described
  end
  return { declared = declared, latency_bounds = require("eddy.metrics.registry").SECONDS }
end
