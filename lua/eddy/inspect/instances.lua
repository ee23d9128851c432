-- A rule's live instances on this cell, as the REPL shows them.
local errors = require "eddy.base.errors"
local field = require "eddy.value.field"
local native = require "eddy.rule.native"

local instances = {}

---@param engine eddy.Engine
---@param slot integer
---@return any
local function key_of(engine, slot)
  local key, is_digits = native.key_of(engine.handle, slot)
  return is_digits and require("eddy.json").integer(key) or key
end

---@param rule eddy.Rule
---@param key any nil for all
---@param limit integer
---@return table[]
function instances.find(rule, key, limit)
  local found = {}
  if key ~= nil and rule.key then key = field.check_key(key, rule.key) end
  ---@return table? # for the caller to complete, if the instance is wanted
  local function add(engine, slot, rule_state)
    local own_key = rule.key and key_of(engine, slot)
    if rule_state.rule ~= rule or key ~= nil and own_key ~= key then return nil end
    local now, due, events = native.progress_of(engine.handle, slot)
    found[#found + 1] = {
      key = field.shown_key(own_key, rule.key),
      now = now,
      deadline = due and due < math.huge and due or nil,
      events = events,
    }
    return found[#found]
  end
  for engine in pairs(rule.engines) do
    for slot, instance in pairs(engine.instances) do
      if #found == limit then return found end
      local row = add(engine, slot, instance.start.rule_state)
      if row then
        row.event, row.calling = instance.start:whole_event(), not instance.is_parked or nil
        row.at = select(2, errors.traceback(instance.thread))
      end
    end
    for slot, rule_state, first_wait in engine:dormant() do
      if #found == limit then return found end
      local row = add(engine, slot, engine.rule_states[rule_state])
      if row then
        row.at, row.event = engine.first_waits[first_wait].where, (native.starting_event(engine.handle, slot))
      end
    end
  end
  return found
end

return instances
