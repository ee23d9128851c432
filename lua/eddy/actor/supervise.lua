-- What happens after an error: who decides, and carrying the decision out. It all runs in the failed actor's turn, on
-- its cell, which has every supervisor's code.
local asks = require "eddy.actor.asks"
local dead_letters = require "eddy.actor.dead_letters"
local duration = require "eddy.base.duration"
local envelopes = require "eddy.actor.envelopes"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local guard = require "eddy.runtime.guard"
local handlers = require "eddy.actor.handlers"
local life = require "eddy.actor.life"
local lifecycle = require "eddy.runtime.lifecycle"
local mail = require "eddy.runtime.mail"
local refs = require "eddy.actor.ref"
local registry = require "eddy.actor.registry"
local restarts = require "eddy.actor.restarts"
local runner = require "eddy.actor.runner"
local values = require "eddy.actor.values"
local watchdog = require "eddy.runtime.watchdog"

local C, handle, parent_of = registry.C, registry.handle, refs.parent_of

---What a supervisor has decided. With no field set, the actor goes on to its next message.
---@class eddy.Decision
---@field pause_ms? number
---@field restart_ms? number
---@field group? eddy.RestartGroup
---@field retry? boolean
---@field stop? boolean
---@field kill? boolean
---@field escalate? boolean
---@field is_logged? boolean

---What a supervisor function gets: a ref that also takes its decision.
---@class eddy.Supervised: eddy.Ref
---@field ref eddy.Ref
---@field package decision eddy.Decision|false
local Supervised = {}
local supervised_meta = require("eddy.actor.methods").wrapper_metatable(Supervised)

---@param self eddy.Supervised
---@param what string
---@return eddy.Decision
local function decision_of(self, what)
  errors.require_colon(self, supervised_meta, "actor:" .. what)
  return self.decision or errors.raise("invalid", "actor:%s works only until the supervisor returns", what)
end

---Holds the actor's messages for this long.
---@param time eddy.Duration
function Supervised:pause(time) decision_of(self, "pause").pause_ms = duration.check(time, "actor:pause") end

---Handles the failed message again, before any other and after any pause or restart.
function Supervised:retry() decision_of(self, "retry").retry = true end

---@param delay? eddy.Duration before `init`
function Supervised:restart(delay) decision_of(self, "restart").restart_ms = duration.check(delay or 0, "actor:restart") end

---Goes on with the next message, as doing nothing does.
function Supervised:resume() decision_of(self, "resume") end

function Supervised:stop()
  if not self.decision then return self.ref:stop() end
  self.decision.stop = true
end

function Supervised:kill()
  if not self.decision then return self.ref:kill() end
  self.decision.kill = true
end

---Kills the actor, and makes the error its parent's.
function Supervised:escalate() decision_of(self, "escalate").escalate = true end

---@param turn eddy.Turn
---@param outcome string
---@param err eddy.Error
---@param level? "warn"
local function report(turn, outcome, err, level)
  local subject = ("%s at %s %s"):format(registry.behaviour_of(turn.actor).what, refs.describe(turn.actor), outcome)
  if not lifecycle.caused(err) then require("eddy.runtime.report").error(subject, err, level) end
end

---@param turn eddy.Turn
---@param supervisor function
---@param err eddy.Error
---@param message any[]
---@return eddy.Decision
local function consult(turn, supervisor, err, message)
  local decision = {}
  local actor = setmetatable({ ref = turn.actor, decision = decision }, supervised_meta)
  local ok, fault = xpcall(supervisor, errors.capture, actor, err, message)
  actor.decision = false
  if ok or turn.fiber.cancelled then return decision end
  report(turn, "failed, and so did its supervisor", errors.capture(fault))
  return { escalate = true }
end

---@param turn eddy.Turn
---@param policy any a `struct restart_policy`
---@param is_inherited boolean
---@param err eddy.Error
---@return eddy.Decision
local function follow(turn, policy, is_inherited, err)
  local delay_ms, excess = restarts.count(turn.actor, policy)
  if not delay_ms then
    report(turn, "failed after " .. excess, err)
    return { escalate = true, is_logged = true }
  end
  report(turn, "failed and is restarted", err, "warn")
  return { restart_ms = delay_ms, group = restarts.group_of(turn.actor, policy.strategy, is_inherited) }
end

---A context cannot fail, so an error that is escalated to it goes to its supervisor function.
---@param ref eddy.Ref
---@return function?
local function supervisor_of_context_above(ref)
  local context, parent = registry.behaviours[ref.context], parent_of(ref)
  local supervisor = context and parent and C.tree_parent(handle, parent) == 0 and context.supervisor
  if type(supervisor) == "function" then return supervisor end
end

---@param turn eddy.Turn
---@param err any an eddy.Error with its `phase` and `attempt`
---@param message any[]
---@return eddy.Decision
local function decide(turn, err, message)
  watchdog.begin(registry.behaviour_of(turn.actor).kind)
  local ref, on_error = turn.actor, registry.behaviour_of(turn.actor).on_error
  if on_error then
    local ok, fault = xpcall(on_error, errors.capture, registry.selves[ref.slot], err, message)
    if ok or turn.fiber.cancelled then return {} end
    fault = errors.capture(fault) --[[@as any]]
    err, fault.phase, fault.attempt = fault, err.phase, err.attempt
  end
  local found = ffi.new "struct supervisor" --[[@as any]]
  C.supervision_find(handle, ref, found)
  local supervisor = found.policy.strategy ~= C.RESTART_NONE and found.policy
    or found.behaviour > 0 and registry.behaviours[found.behaviour].supervisor
  local decision
  if type(supervisor) == "function" then
    decision = consult(turn, supervisor, err, message)
  elseif supervisor and err.phase ~= "on_stop" then
    decision = follow(turn, supervisor, found.is_inherited, err)
  else
    local kills = err.phase == "init" or err.phase ~= "on_stop" and not refs.addresses[ref]
    report(turn, kills and "failed and is killed" or "failed", err)
    return { kill = kills }
  end
  local above = decision.escalate and not found.is_inherited and supervisor_of_context_above(ref)
  return above and consult(turn, above, err, message) or decision
end

---A copy for another actor to keep.
---@param err eddy.Error
---@return any
local function copy_error(err) return values.copy(mail.portable(err)) end

-- When an ask raises one of these kinds, it describes the actor that was asked. A handler's own error must not.
local KINDS_OF_ASK = { timeout = true, stopped = true, unmatched = true, full = true, cancelled = true }

---@param turn eddy.Turn
---@param reason eddy.DeadReason
---@param err eddy.Error
local function give_up_message(turn, reason, err)
  if turn.envelope <= 0 then return end
  local sender, ask, count, a, b, c, d = envelopes.message(turn.envelope)
  dead_letters.add(reason, turn.actor, sender, reason ~= "failed" and ask or nil, count, a, b, c, d)
  if not ask or ask.done then return end
  local failure = copy_error(err)
  if KINDS_OF_ASK[failure.kind] then
    failure.kind, failure.message = "failed", failure.kind .. ": " .. failure.message
  end
  asks.fail(ask, failure)
end

---@param turn eddy.Turn
local function retry(turn)
  local extras = registry.extras_of(turn.actor)
  local envelope = extras.retry --[[@as integer]]
  extras.retry = nil
  return runner.deliver(turn, envelope)
end

---@type fun(turn: eddy.Turn, err: eddy.Error, phase: string, message?: any[])
local supervise

---@param parent eddy.Ref
---@param err any an eddy.Error with its `child`
local function report_too_late(parent, err)
  local subject = ("%s failed while its parent %s was ending"):format(refs.describe(err.child), refs.describe(parent))
  require("eddy.runtime.report").error(subject, err, "warn")
end

-- An error fails only the life that had the child: children that fail together cost their parent one restart.
local fail_parent = life.signal("escalate", function(parent, err, message)
  if registry.is(parent, C.STATE_CLEARING + C.STATE_KILLED + C.STATE_RESTARTING) then
    return report_too_late(parent, err)
  end
  local self = registry.selves[parent.slot]
  life.add_system_task(parent, function(turn)
    if self and self ~= registry.selves[parent.slot] then return report_too_late(parent, err) end
    supervise(turn, err, err.phase, message)
  end)
end, report_too_late)

---@param turn eddy.Turn
---@param err eddy.Error
---@param message any[]
---@return boolean # false if there is no actor above it
local function escalate(turn, err, message)
  local parent = parent_of(turn.actor)
  if not parent or parent.context > 0 and C.tree_parent(handle, parent) == 0 then return false end
  local passed = copy_error(err)
  passed.child = turn.actor
  local is_sent = pcall(function() fail_parent(parent, passed, values.copy(message)) end)
  if not is_sent then fail_parent(parent, passed, {}) end
  return true
end

---Kills the actor unless it was killed already. Messages sent since then are for the next life of an actor by key.
---@param ref eddy.Ref
---@param cause? eddy.Error
local function kill_once(ref, cause)
  if not registry.is(ref, C.STATE_KILLED) then life.kill(ref, cause) end
end

---@param turn eddy.Turn
local function keep_for_retry(turn)
  local extras, ask = registry.extras_of(turn.actor), envelopes.ask(turn.envelope)
  if ask then ask.deferred = false end
  extras.retry, turn.envelope = turn.envelope, C.STEP_NONE
  life.add_system_task(turn.actor, retry)
end

---@param turn eddy.Turn
---@param decision eddy.Decision
---@param err eddy.Error
local function carry_out(turn, decision, err)
  local ref, delay_ms = turn.actor, math.max(decision.pause_ms or 0, decision.restart_ms or 0)
  if decision.kill or decision.escalate or registry.is(ref, C.STATE_KILLED) then
    give_up_message(turn, "failed", err)
    return kill_once(ref, err)
  end
  if decision.group then
    restarts.restart_group(decision.group, ref, delay_ms)
  elseif decision.restart_ms then
    life.restart(ref, delay_ms)
  elseif decision.pause_ms then
    life.pause(ref, delay_ms)
  end
  if decision.retry and turn.envelope > 0 then keep_for_retry(turn) end
  give_up_message(turn, "failed", err)
  if decision.stop then life.stop(ref) end
end

function supervise(turn, err, phase, message)
  local ref, is_init = turn.actor, turn.envelope == C.STEP_INIT
  local attempt = 1
  if is_init then
    local extras = registry.extras_of(ref)
    attempt = (extras.failed_inits or 0) + 1
    extras.failed_inits = attempt
  elseif turn.envelope > 0 then
    attempt = envelopes.count_attempt(turn.envelope)
    message = { values.spread(envelopes.values(turn.envelope)) }
  end
  if turn.fiber.cancelled or lifecycle.caused(err) then
    if err.kind ~= "cancelled" then guard.report("a killed actor failed", err) end
    give_up_message(turn, "stopped", err)
    kill_once(ref)
  else
    require("eddy.metrics.registry").count("actor_failures_total", registry.behaviour_of(ref).title)
    rawset(rawset(err, "phase", phase), "attempt", attempt)
    local decision = decide(turn, err, message or {})
    if decision.escalate and not escalate(turn, err, message or {}) and not decision.is_logged then
      report(turn, "is killed, and has no parent to take its error", err)
    end
    if is_init then
      decision.restart_ms = decision.restart_ms or decision.retry and 0 or nil
      decision.kill = decision.kill or not decision.restart_ms
    end
    if turn.envelope ~= C.STEP_FINISH then carry_out(turn, decision, err) end
  end
  -- `on_stop` undoes an `init` that has succeeded.
  if is_init then registry.selves[ref.slot] = false end
end

life.on_fault = supervise

local PHASES = { [C.STEP_INIT] = "init", [C.STEP_UPGRADE] = "upgrade" }

function runner.on_failure(turn, err)
  local notify = handlers.listener_of(registry.behaviour_of(turn.actor))
  if notify then notify(turn.actor, "failed", err) end
  supervise(turn, err, PHASES[turn.envelope] or "handler")
end
