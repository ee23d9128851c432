-- Has only those fields packed that a loop's operators read, if nothing else can ask for the rest of an event.
local Selection = require "eddy.stream.selection"
local compare = require "eddy.value.compare"

---@alias eddy.NeededFields table<string, true> dotted paths

local needed_fields = {}

---What each loop's first plan needed, until a reload needs something else. Windows from before that reload then still
---need their fields, so events stay whole from then on.
---@type table<eddy.LoopOperator, eddy.NeededFields|false>
local chosen = setmetatable({}, { __mode = "k" })

---Events wait in the time stage, and a later version of the app may read more of them. So they are kept whole if no
---code could tell.
---@param plan eddy.Plan one with an operator
---@return boolean
function needed_fields.may_ignore_fields(plan)
  for _, spec in ipairs(plan.options.script) do
    if type(spec) ~= "table" or not spec.needed_fields then return false end
  end
  return not (plan.map or plan.has_callbacks)
end

---@param plan eddy.Plan
---@return eddy.NeededFields|false
local function find(plan)
  local options, needed = plan.options, {}
  local has_other_readers = plan.has_scripts or plan.map or plan.has_callbacks or options.key or options.failed
  -- A stored event may have to serve any later version of the app, and a source that acknowledges keeps failed events.
  local may_be_stored = options.from.live or options.from.durable or options.from.is_partitioned
  if has_other_readers or may_be_stored or plan.selects_in_lua then return false end
  for _, spec in ipairs(options.script) do
    if not spec.needed_fields or spec.durable or (spec.scheduler or options.scheduler or "main") ~= "main" then
      return false
    end
    for path in pairs(spec.needed_fields) do
      needed[path] = true
    end
  end
  return needed
end

---@param plan eddy.Plan one with an operator
---@return eddy.NeededFields? needed nil if events are to stay whole
---@return eddy.Selection? selection in place of the plan's
function needed_fields.select(plan)
  local needed, earlier = find(plan), chosen[plan.operator]
  chosen[plan.operator] = (earlier == nil or compare.is_same(earlier, needed)) and needed
  if not (needed and chosen[plan.operator]) then return nil end
  local paths = {}
  for path in pairs(needed) do
    paths[#paths + 1] = path
  end
  return needed, Selection.new { where = plan.options.where, fields = paths }
end

return needed_fields
