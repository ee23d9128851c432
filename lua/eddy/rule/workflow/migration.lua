-- Moves an instance to the present code, if a trial shows that this code fits the instance's history.
--
-- The trial replays a copy of the record in an engine of its own. It stops at the first new call, wait or result.
local ending = require "eddy.rule.workflow.ending"
local ffi = require "ffi"
local native = require "eddy.rule.native"
local parking = require "eddy.rule.workflow.parking"
local wait = require "eddy.runtime.wait"

local TRIAL_PATIENCE_MS, TRIAL_POLL_MS = 3000, 5

local migration = {}

local function ignore() end

---@param state eddy.RuleState
---@return eddy.Engine # whose one rule counts towards no metric, and which writes nothing
local function new_trial_engine(state)
  local counts = ffi.new "double[3]"
  local rule = { engines = {}, starts_count = counts + 0, live_count = counts + 1, counts = counts, unique = false }
  rule.find_first_wait = ignore
  local member = { spec = setmetatable(rule, { __index = state.rule }), counts = ffi.cast("int32_t *", counts + 2) }
  local output = { origins = state.output.origins, on_change = ignore, is_full = ignore, fail = ignore }
  return require("eddy.rule.engine").new({ member }, { output = output, is_durable = true, shard = 0, shard_count = 1 })
end

---Waits if the code has tasks.
---@param state eddy.RuleState
---@param log string with one record
---@return string? # how its path would differ
local function try(state, log)
  local engine = new_trial_engine(state)
  local slot = engine.journal:load_copy(log)
  if not slot then return "its starting event has no key now" end
  local replay = ending.rerun(engine, slot, true) --[[@as eddy.Replay]]
  for _ = 1, TRIAL_PATIENCE_MS / TRIAL_POLL_MS do
    if not engine.instances[slot] then break end
    wait.sleep(TRIAL_POLL_MS, "a migration")
  end
  engine:close()
  if replay.strayed then return replay.strayed end
  if replay:is_behind() then return "it does not come to the end of its history" end
  local unclaimed = replay:await_claims()
  return unclaimed and "none of its tasks comes to " .. unclaimed
end

---@param engine eddy.Engine
---@param slot integer
local function move(engine, slot)
  local self, parked = engine.instances[slot], engine.parked[slot]
  local function rerun()
    native.move_record(engine.handle, slot)
    ending.rerun(engine, slot)
  end
  if self then
    self.start.on_stopped = rerun
    return ending.stop(self)
  end
  if not parked then return rerun() end
  native.move_record(engine.handle, slot)
  if parked.needs_code then parking.resume(engine, slot) end
end

---@param engine eddy.Engine
---@param slot integer
---@return boolean # whether stopping it now could make it repeat a call
local function is_in_call(engine, slot)
  local self = engine.instances[slot]
  return self ~= nil and (self.runner ~= false and not self.start.wakes_at or self.start.is_stopping or false)
end

---Waits if the code has tasks. No instance may be running.
---@param engine eddy.Engine a durable one
---@param slot integer
---@param only_checks? boolean
---@return boolean is_concerned false if it is on the present code
---@return string? obstacle
function migration.migrate(engine, slot, only_checks)
  local number, age = native.identify(engine.handle, slot)
  local record, code_number = native.record_of(engine.handle, slot)
  local codes = engine.journal.codes
  local version, present = codes.by_number[code_number].version, codes.present[number].version
  if (version and version.id) == (present and present.id) then return false end
  local obstacle = try(engine.rule_states[number], native.copy_record(engine.handle, slot))
  if obstacle or only_checks then return true, obstacle end
  if not engine:run(true) or select(2, native.identify(engine.handle, slot)) ~= age then return false end
  if is_in_call(engine, slot) or native.record_of(engine.handle, slot) ~= record then
    return true, "it is in a call; try again when that has ended"
  end
  move(engine, slot)
  return true
end

return migration
