-- Reloads the app. The main cell leads; nothing changes until every cell has evaluated the new code.
--
--   evaluate here ──> evaluate in the others ──> secure ──> switch the others ──> switch here
--                 └──────────── any error: every cell drops it ───────┘
local Keepalive = require "eddy.runtime.keepalive"
local cell = require "eddy.runtime.cell"
local errors = require "eddy.base.errors"
local flow = require "eddy.flow"
local lifecycle = require "eddy.runtime.lifecycle"
local log = require "eddy.runtime.log"
local mail = require "eddy.runtime.mail"
local snapshot = require "eddy.runtime.snapshot"
local stage = require "eddy.app.reload_stage"
local wait = require "eddy.runtime.wait"
local C = require("eddy.base.host").bind()

local reload = {}

-- Longer than a runaway lasts by default, so that only a cell which is really stuck refuses a reload.
local ANSWER_LIMIT_MS = 15000

local ask = mail.procedure("eddy.app.reload", "a reload", function(step, generation)
  -- That cell has no app, nor the globals and the search path that one needs.
  if not cell.is_service then stage[step](generation) end
end)
local tell = mail.route("eddy.app.reload#tell", function(_, step) require("eddy.runtime.fiber").spawn(stage[step]) end)

---@param generation integer
local function evaluate_everywhere(generation)
  stage.evaluate(generation)
  flow.map(cell.others(), function(id)
    local function give_up()
      wait.sleep(ANSWER_LIMIT_MS, "a reload")
      errors.raise("timeout", "cell %d is stuck in a handler, and did not answer in 15 s", id)
    end
    flow.race { function() ask(id, "evaluate", generation) end, give_up }
  end)
  stage.secure()
end

---@return eddy.ReloadReport
local function attempt()
  if lifecycle.reached.drain or lifecycle.reached.stop then errors.raise("stopped", "the app is shutting down") end
  local generation = C.snapshots_begin(snapshot.handle)
  local ok, err = xpcall(evaluate_everywhere, errors.capture, generation)
  if not ok then
    stage.drop()
    for _, id in ipairs(cell.others()) do
      tell(id, "drop")
    end
    error(err)
  end
  C.snapshots_make_current(snapshot.handle, generation)
  -- Each has the order to switch in its inbox before anything that the new code here sends it.
  local switched = {}
  for index, id in ipairs(cell.others()) do
    switched[index] = require("eddy.runtime.future").task(ask, id, "switch", generation)
  end
  if #switched > 0 then wait.turn "a reload" end
  mail.flush()
  local report = stage.switch(generation)
  for _, each in ipairs(switched) do
    each:await()
  end
  C.snapshots_forget(snapshot.handle)
  return assert(report)
end

---@param report eddy.ReloadReport
---@return string
local function describe(report)
  local parts = {}
  for _, change in ipairs { "added", "changed", "removed" } do
    if #report[change] > 0 then parts[#parts + 1] = change .. " " .. table.concat(report[change], ", ") end
  end
  return "reloaded: " .. (#parts > 0 and table.concat(parts, "; ") or "no declaration changed")
end

local is_running, turn, working = false, wait.signal(), Keepalive.new "work"

---Logs the outcome too. For a handler on the main cell.
---@return eddy.ReloadReport
function reload.run()
  require("eddy.app.start").await()
  while is_running do
    turn:wait "a reload"
  end
  is_running = true
  working:set(true)
  local ok, outcome = xpcall(attempt, errors.capture)
  is_running = false
  working:set(false)
  turn:notify()
  if ok then
    log.info(describe(outcome))
    return outcome
  end
  local err = errors.capture(outcome)
  log.error("the reload failed, and nothing has changed: " .. tostring(err), nil, err.traceback)
  error(err)
end

return reload
