-- The options of behaviours and contexts, and the plan for the tree that they come to.
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local options = require "eddy.base.options"
local refs = require "eddy.actor.ref"
local C = require("eddy.actor.registry").C

local settings = {}

---@class eddy.MailboxOptions
---@field size? integer|"unbounded" default 65536
---@field overflow? "wait"|"drop_oldest"|"drop_newest"|"error"
---@field priority? fun(...: any): number lowest first
---@field new? fun(): { offer: function, poll: function }

---@class eddy.RestartPolicy
---@field restart? "one_for_one"|"one_for_all"|"rest_for_one"
---@field max? integer by default 3 quick restarts, and then slower ones
---@field within? eddy.Duration default 5 s
---@field backoff? eddy.Duration before the first restart; it doubles

---@class eddy.ActorOptions
---@field name? string
---@field parent? eddy.Ref|false false for none
---@field scheduler? string|eddy.Scheduler
---@field mailbox? eddy.MailboxOptions|string
---@field supervisor? eddy.RestartPolicy|fun(actor: eddy.Supervised, err: eddy.Error, message: any[])
---@field time_limit? eddy.Duration|false

---@class eddy.ContextOptions
---@field scheduler? string|eddy.Scheduler
---@field mailbox? eddy.MailboxOptions|string
---@field supervisor? eddy.RestartPolicy|fun(actor: eddy.Supervised, err: eddy.Error, message: any[])
---@field dead_letters? fun(letter: eddy.DeadLetter)

local OVERFLOWS = {
  wait = C.OVERFLOW_WAIT,
  error = C.OVERFLOW_ERROR,
  drop_newest = C.OVERFLOW_DROP_NEWEST,
  drop_oldest = C.OVERFLOW_DROP_OLDEST,
}
local STRATEGIES = {
  one_for_one = C.RESTART_ONE_FOR_ONE,
  one_for_all = C.RESTART_ONE_FOR_ALL,
  rest_for_one = C.RESTART_REST_FOR_ONE,
}
local DEFAULT_SIZE = 65536

local MAILBOX = {
  size = function(value)
    if value == "unbounded" then return math.huge end
    return options.count(value)
  end,
  overflow = options.one_of("wait", "drop_oldest", "drop_newest", "error", "unbounded"),
  priority = options.callable,
  new = options.callable,
}

---@type eddy.Check
local function check_mailbox(value)
  if type(value) == "string" then value = { overflow = value } end
  if type(value) ~= "table" then return nil, 'a table or "unbounded"' end
  local mailbox = options.check("mailbox", value, MAILBOX)
  if mailbox.priority and mailbox.new then errors.raise("invalid", "mailbox: give priority or new, not both") end
  return mailbox
end

local POLICY = {
  restart = options.one_of("one_for_one", "one_for_all", "rest_for_one"),
  max = function(value)
    if value == 0 then return 0 end
    return options.count(value), "a whole number from 0 up"
  end,
  within = options.duration,
  backoff = options.duration,
}

---@type eddy.Check gives a function or a `struct restart_policy`
local function check_supervisor(value)
  if type(value) == "function" then return value end
  if type(value) ~= "table" then return nil, "a function or a table" end
  local policy = options.check("supervisor", value, POLICY)
  local strategy, most = STRATEGIES[policy.restart or "one_for_one"], math.min(policy.max or 3, 2 ^ 31 - 1)
  return ffi.new("struct restart_policy", strategy, most, policy.within or 5000, policy.backoff or 0, not policy.max)
end

settings.name = options.satisfying(
  'a string that is not empty, has no "/" and does not start with "$"',
  function(value) return options.name(value) and not value:find "/" and not value:find "^%$" end
)

---@type table<string, eddy.Check>
settings.ACTOR = {
  name = settings.name,
  parent = options.or_false(refs.check),
  scheduler = function(value) return require("eddy.runtime.scheduler").check(value) end,
  mailbox = check_mailbox,
  supervisor = check_supervisor,
  time_limit = require("eddy.runtime.watchdog").check,
}

---@type table<string, eddy.Check>
settings.CONTEXT = {
  scheduler = settings.ACTOR.scheduler,
  mailbox = check_mailbox,
  supervisor = check_supervisor,
  dead_letters = options.callable,
}

---@class eddy.ActorPlan
---@field spawned ffi.cdata* a `struct actor_plan`
---@field by_key ffi.cdata*
---@field scheduler eddy.Scheduler|false

---@param behaviour eddy.Behaviour
---@param chosen table checked options, from `with`
---@param context integer
---@param inherited table the context's options
---@return eddy.ActorPlan
function settings.plan(behaviour, chosen, context, inherited)
  local declared = behaviour.declared
  local mailbox = chosen.mailbox or declared.mailbox or inherited.mailbox or {}
  local named = chosen.scheduler or declared.scheduler or inherited.scheduler
  local scheduler = named and require("eddy.runtime.scheduler").resolve(named) or false
  local kind, order = scheduler and scheduler.kind, behaviour:order_in(context)
  local size = mailbox.overflow == "unbounded" and math.huge or mailbox.size or DEFAULT_SIZE
  local traits = ((order.priority or order.new) and C.TRAIT_SORTED or 0)
    + (kind == "immediate" and C.TRAIT_IMMEDIATE or 0)
  local function make(more_traits)
    local plan = ffi.new("struct actor_plan", behaviour.number, OVERFLOWS[mailbox.overflow] or C.OVERFLOW_WAIT) --[[@as any]]
    plan.traits, plan.limit = traits + more_traits, math.min(size, C.MAILBOX_UNBOUNDED)
    if chosen.supervisor then plan.policy = chosen.supervisor end
    return plan
  end
  return {
    spawned = make(kind == "io" and C.TRAIT_OWN_THREAD or 0),
    by_key = make(C.TRAIT_KEYED),
    scheduler = scheduler,
  }
end

return settings
