-- Refuses a start that would leave a rule's stored instances behind, because its loop has been renamed.
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"

local orphans = {}

---@return table<string, table<string, true>> # for each durable rule's name, the loops that run it
local function find_loops()
  local grouping, loops = require "eddy.stream.operator.grouping", {}
  for _, loop in pairs(declarations.all "loop") do
    local options = loop.plan.options
    for _, spec in ipairs(options.script) do
      local is_rule = type(spec) == "table" and declarations.find("rule", spec.name) == spec
      if is_rule and grouping.is_durable(spec, options.from) then
        loops[spec.name] = loops[spec.name] or {}
        loops[spec.name][loop.what] = true
      end
    end
  end
  return loops
end

---Waits.
---@return table<string, { stored: string, declared: string }> # by the rule's name: the two loops
local function find_all()
  local state, found, loops = require "eddy.store.state", {}, find_loops()
  local function is_elsewhere(name, loop) return loops[name] and not loops[name][loop] end
  local function note(name, loop) found[name] = { stored = loop, declared = next(loops[name]) } end
  local stored = require "eddy.rule.durable.stored_versions"
  for space in pairs(next(loops) and state.spaces() or {}) do
    for _, value in pairs(space:find '^loop "' and state.peek(space, 0, stored.INDEX, stored.INDEX .. "\255") or {}) do
      local name = stored.read_index_value(value)
      if is_elsewhere(name, space) then note(name, space) end
    end
    local name, loop = space:match '^rule "(.*)" of (loop ".*")$'
    if is_elsewhere(name, loop) and require("eddy.rule.durable.format_1").has_instances(space) then note(name, loop) end
  end
  return found
end

local found

---As the run starts. Waits.
---@param rule eddy.Rule
function orphans.check(rule)
  if declarations.immediate then return end
  found = found or find_all()
  local loops = found[rule.name]
  if not loops then return end
  local text = "%s has live instances in the store under %s, but now runs in %s, where they would never go on. Keep the"
    .. " former name with eddy.%s, { script = rule }); or to leave them behind, rename the rule or use another --data"
  errors.raise("invalid", text, rule.what, loops.stored, loops.declared, (loops.stored:gsub("^loop ", "loop(")))
end

return orphans
