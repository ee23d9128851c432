-- How `eddy queue retry` resumes a parked instance. Pushing its starting event again would start a second instance, so
-- the command leaves a request in the store. An engine looks for requests while it has such an instance parked.
local clock = require "eddy.runtime.clock"
local event_id = require "eddy.stream.time.event_id"
local fiber = require "eddy.runtime.fiber"
local lifecycle = require "eddy.runtime.lifecycle"
local message = require "eddy.value.message"

local SPACE, POLL_MS, KEPT_MS = "resumes", 200, 7 * 24 * 3600 * 1000

local retries = {}

---@param rule string
---@param source string
---@param id any
---@return string
local function key_of(rule, source, id) return ("%q %s %s"):format(rule, source, id) end

---It is committed with the store's other changes.
---@param record { parked: string, source: string, id: any } a parked instance's failure
---@param again boolean
function retries.request(record, again)
  local request = message.to_string { time = clock.now(), again = again }
  require("eddy.store").put(SPACE, key_of(record.parked, record.source, record.id), request)
end

---For each engine that is polling, those instances by the key that a request for them would have. The values are
---weak, so an instance that is no longer parked is forgotten.
---@type table<eddy.Engine, table<string, eddy.Parked>>
local watched = setmetatable({}, { __mode = "k" })

---A crash before the next checkpoint would bring the instance back parked, so its request stays until then. By then
---the instance may have been parked again, and have a new request.
---@param engine eddy.Engine
---@param key string
---@param taken string
local function remove_once_stored(engine, key, taken)
  local journal = engine.journal --[[@as eddy.Journal]]
  journal:await_commit()
  require("eddy.store").remove_value(SPACE, key, taken)
end

---Resumes the engine's instances that have a request. Waits.
---@param engine eddy.Engine
function retries.take(engine)
  if not watched[engine] then return end
  local store = require "eddy.store"
  for key, packed in pairs(store.list(SPACE)) do
    local request, found = message.from_string(packed), (watched[engine] or {})[key]
    if found and not engine:run(true) then return end
    local is_parked = found and engine.parked[found.slot] == found
    -- An older request was for an earlier failure.
    local is_due = is_parked and request.time >= found.since
    if is_due then
      require("eddy.rule.workflow.parking").resume(engine, found.slot, request.again)
      engine:catch_up()
    end
    if found then fiber.spawn(function() pcall(remove_once_stored, engine, key, packed) end) end
    if request.time < clock.now() - KEPT_MS then store.put(SPACE, key, nil) end
  end
end

---@param engine eddy.Engine
local function poll(engine)
  if lifecycle.reached.drain or engine.is_cut_off then return end
  if not engine.is_recovering then pcall(retries.take, engine) end
  if not next(engine.parked) then
    watched[engine] = nil
    return
  end
  clock.alarm(POLL_MS, function() fiber.spawn(poll, engine) end, nil, true)
end

---@param engine eddy.Engine
---@param slot integer one that has just been parked
function retries.watch(engine, slot)
  local native = require "eddy.rule.native"
  local source, id = select(5, native.record_of(engine.handle, slot))
  local address, rule =
    engine.output.origins.list[source].name, engine.rule_states[native.identify(engine.handle, slot)].rule
  if not address:find "^queue:" then return end
  if not watched[engine] then clock.alarm(POLL_MS, function() fiber.spawn(poll, engine) end, nil, true) end
  watched[engine] = watched[engine] or setmetatable({}, { __mode = "v" })
  watched[engine][key_of(rule.name, address, (event_id.split(id)))] = engine.parked[slot]
end

return retries
