-- Refuses a start or a reload that would leave a rule's stored instances behind, because its loop has been renamed.
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"

local orphans = {}

---@return table<string, table<string, true>> # for each durable rule's name, the loops that run it
local function find_loops()
  local grouping, loops = require "eddy.stream.operator.grouping", {}
  for _, loop in ipairs(declarations.fresh "loop") do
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

---@param loops table<string, table<string, true>>
---@return string # the same for the same rules in the same loops
local function describe(loops)
  local lines = {}
  for name, whats in pairs(loops) do
    for what in pairs(whats) do
      lines[#lines + 1] = ("%q in %s"):format(name, what)
    end
  end
  table.sort(lines)
  return table.concat(lines, "\n")
end

---Waits.
---@param loops table<string, table<string, true>>
---@return table<string, { stored: string, declared: string }> # by the rule's name: the two loops
local function find_all(loops)
  local state, found = require "eddy.store.state", {}
  local function is_elsewhere(name, loop) return loops[name] and not loops[name][loop] end
  local function note(name, loop) found[name] = { stored = loop, declared = next(loops[name]) } end
  local stored = require "eddy.rule.durable.stored_versions"
  if not next(loops) then return found end
  state.survey(describe(loops), function(space, list)
    for _, value in pairs(space:find '^loop "' and list(stored.INDEX, stored.INDEX .. "\255") or {}) do
      local name = stored.read_index_value(value)
      if is_elsewhere(name, space) then note(name, space) end
    end
    local name, loop = space:match '^rule "(.*)" of (loop ".*")$'
    if is_elsewhere(name, loop) and require("eddy.rule.durable.format_1").has_instances(list) then note(name, loop) end
    return next(found)
  end)
  return found
end

---What is known of the latest evaluation of the app. All its rules share one look at the store.
---@type { catalogue: eddy.Catalogue|false, loops: table, found?: table }?
local latest

---Call it while the app's declarations are being validated.
function orphans.note_loops()
  local catalogue = declarations.in_progress()
  if declarations.immediate or latest and latest.catalogue == catalogue then return end
  latest = { catalogue = catalogue, loops = find_loops() }
end

---As the run starts, or before a reload is decided. Waits.
---@param rule eddy.Rule
function orphans.check(rule)
  if not latest then return end
  latest.found = latest.found or find_all(latest.loops)
  local loops = latest.found[rule.name]
  if not loops then return end
  local text = "%s has live instances in the store under %s, but now runs in %s, where they would never go on. Keep the"
    .. " former name with eddy.%s, { script = rule }); or to leave them behind, rename the rule"
  errors.raise("invalid", text, rule.what, loops.stored, loops.declared, (loops.stored:gsub("^loop ", "loop(")))
end

return orphans
