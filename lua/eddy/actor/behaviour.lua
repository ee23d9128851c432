-- `eddy.actor` and `eddy.context`.
local address = require "eddy.actor.address"
local activation = require "eddy.actor.activation"
local cell = require "eddy.runtime.cell"
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local handlers = require "eddy.actor.handlers"
local life = require "eddy.actor.life"
local match = require "eddy.actor.match"
local options = require "eddy.base.options"
local refs = require "eddy.actor.ref"
local registry = require "eddy.actor.registry"
local settings = require "eddy.actor.settings"
local values = require "eddy.actor.values"
local watchdog = require "eddy.runtime.watchdog"

local C, handle, NOTHING = registry.C, registry.handle, {}

---@class eddy.BehaviourOptions: eddy.ActorOptions
---@field init? fun(self: table, ...: any)
---@field on? table<any, fun(self: table, ...: any): ...> by the message's first value
---@field match? table[]
---@field otherwise? fun(self: table, ...: any): ...
---@field on_error? fun(self: table, err: eddy.Error, message: any[])
---@field on_stop? fun(self: table)
---@field upgrade? fun(self: table)
---@field idle? eddy.Duration
---@field durable? boolean by key: `self` and its `tell_after` timers are stored after each message

---A behaviour, with or without options from `with`.
---@class eddy.Spawner
---@field behaviour eddy.Behaviour
---@field what string
---@field name? string
---@field parent? eddy.Ref|false
---@field own_time_limit? number|false
---@field chosen table
---@field plans table<integer, eddy.ActorPlan> by context
local Spawner = {}
Spawner.__index = Spawner

---@class eddy.Behaviour: eddy.Spawner
---@field title string the name that it is declared under
---@field number integer
---@field kind eddy.HandlerKind
---@field declared table its checked options
---@field init function|false
---@field on table<any, function>
---@field match function its `match` and `otherwise`
---@field fall_back function
---@field on_error function|false
---@field on_stop function|false
---@field upgrade function|false
---@field idle number|false
---@field supervisor function|ffi.cdata*|false
---@field after_turn fun(ref: eddy.Ref)|false runs outside the user's code
---@field inherited table|false on a context: the options for the actors in it
---@field root eddy.Ref on a context
---@field is_missing? boolean see `registry.add_missing`
---@field by_key table<any, eddy.Ref>
local Behaviour = setmetatable({}, Spawner)
Behaviour.__index = Behaviour

---@param self any
---@param what string
local function require_colon(self, what)
  local meta = getmetatable(self)
  if meta ~= Behaviour and meta ~= Spawner then
    errors.raise("invalid", "call it as Behaviour:%s(), with a colon", what)
  end
end

---@param context integer
---@return table
local function inherited_from(context) return context > 0 and registry.behaviours[context].inherited or NOTHING end

---@param parent eddy.Ref
---@return eddy.ActorPlan
function Spawner:plan_under(parent)
  local context = parent.context
  local plan = self.plans[context]
  if plan then return plan end
  plan = settings.plan(self.behaviour, self.chosen, context, inherited_from(context))
  self.plans[context] = plan
  return plan
end

---Starts an actor. Its first turn runs `init` with copies of the arguments.
---@param ... any
---@return eddy.Ref
function Spawner:spawn(...)
  require_colon(self, "spawn")
  if self.behaviour.declared.durable then
    errors.raise("invalid", "%s is durable, and state is stored by key: use :get(key), not :spawn()", self.what)
  end
  return activation.spawn(self, values.keep(values.of(...)))
end

---@param given eddy.ActorOptions only plain data: functions belong in the declaration, which every cell has
---@return eddy.Spawner
function Spawner:with(given)
  require_colon(self, "with")
  local what = self.what .. ": with"
  local chosen = options.check(what, given, settings.ACTOR)
  if type(chosen.supervisor) == "function" or chosen.mailbox and (chosen.mailbox.priority or chosen.mailbox.new) then
    errors.raise("invalid", "%s takes only plain data; put functions in the declaration", what)
  end
  local keeps_plans = not (chosen.scheduler or chosen.mailbox or chosen.supervisor)
  for name, value in pairs(self.chosen) do
    if chosen[name] == nil then chosen[name] = value end
  end
  local parent = chosen.parent
  if parent == nil then parent = self.parent end
  return setmetatable({
    behaviour = self.behaviour,
    what = self.what,
    name = chosen.name or self.name,
    parent = parent,
    own_time_limit = chosen.time_limit,
    chosen = chosen,
    plans = keeps_plans and self.plans or {},
  }, Spawner)
end

function Spawner:get()
  errors.raise("invalid", "%s: there is one actor for each key, so its options belong in the declaration", self.what)
end

---The one actor for this key. A message starts it, with `init(self, key)`.
---@param key string|number|boolean
---@return eddy.Ref
function Behaviour:get(key)
  require_colon(self, "get")
  local ref = self.by_key[key]
  if ref then return ref end
  ref = refs.import(address.of(self.title, key))
  self.by_key[key] = ref
  return ref
end

---@param context integer
---@return eddy.MailboxOptions # whose `priority` or `new` orders the messages of its actors there
function Behaviour:order_in(context) return self.declared.mailbox or inherited_from(context).mailbox or NOTHING end

function Behaviour:validate()
  if self.declared.scheduler then require("eddy.runtime.scheduler").resolve(self.declared.scheduler) end
end

---@param self eddy.Behaviour
---@return integer # the number of the context that its actors by key are in, or 0
local function context_of(self) return self.parent and self.parent.context or 0 end

---@param self eddy.Behaviour
---@return string # the name of their scheduler
local function scheduler_of(self) return self.declared.scheduler or inherited_from(context_of(self)).scheduler or "main" end

---Refuses to move durable actors. A key's timers and uncommitted state stay on its cell, so two cells would have them.
---@param self eddy.Behaviour
---@param live eddy.Behaviour
local function check_scheduler(self, live)
  if scheduler_of(self) == scheduler_of(live) then return end
  for _, each in pairs(self.inherited and registry.behaviours or { self }) do
    local is_moved = each == self or not each.declared.scheduler and context_of(each) == live.number
    if is_moved and each.declared.durable then
      errors.raise("invalid", "%s is durable, so its scheduler changes only at a restart", each.what)
    end
  end
end

---An actor by key is looked up under the declared parent, so a key that lives under another would get a second actor.
---@param self eddy.Behaviour
---@param live eddy.Behaviour
local function check_parent(self, live)
  local parent = live.parent or refs.ROOT
  if rawequal(parent, self.parent or refs.ROOT) or live.parent and not activation.is_alive(parent) then return end
  for _, ref in ipairs(refs.all_found(C.tree_children(handle, parent, live.number))) do
    if refs.addresses[ref] then
      errors.raise("invalid", "%s has live actors by key, so its parent cannot change", self.what)
    end
  end
end

---@param live? eddy.Behaviour
function Behaviour:prepare(live)
  if not live then return end
  if live.declared.durable and not self.declared.durable then
    local why = "its stored state would fall behind, and a later durable version would go back to it"
    errors.raise("invalid", "%s can stop being durable only at a restart: %s", self.what, why)
  end
  check_scheduler(self, live)
  check_parent(self, live)
end

function Behaviour:launch()
  if self.declared.durable then require("eddy.actor.durable.actor_store").of(self):launch() end
end

---@param self eddy.Behaviour
local function publish(self)
  registry.behaviours[self.number] = self
  C.tree_set_supervises(registry.tree, self.number, self.supervisor ~= false)
  C.actor_registry_set_kind(handle, self.number, self.kind)
end

---@param fresh eddy.Behaviour
function Behaviour:update(fresh)
  local has_new_idle, becomes_durable = fresh.idle ~= self.idle, fresh.declared.durable and not self.declared.durable
  fresh.behaviour, fresh.by_key, self.name, self.parent = self, self.by_key, nil, nil
  for name, value in pairs(fresh) do
    self[name] = value
  end
  handlers.build(self)
  publish(self)
  if cell.is_main then self:launch() end
  if self.declared.upgrade or becomes_durable then life.upgrade(self) end
  if has_new_idle then life.renew_idle(self) end
  -- Plans hold what actors inherit from a context.
  for _, other in pairs(self.inherited and registry.behaviours or NOTHING) do
    other.plans = {}
  end
end

function Behaviour:check_removal()
  if self.declared.is_helper then return end
  local count = C.tree_count(registry.tree, self.number)
  if self.inherited and count > 0 then count = #self.root:children() end
  if count > 0 then errors.raise("invalid", "%s is gone from the code, and has live actors (%d)", self.what, count) end
end

function Behaviour:retire()
  if self.root and cell.is_main then life.stop(self.root) end
end

Behaviour.withdraw = Behaviour.retire

---@param kind string
---@param name string
---@param what string
---@param declared table
---@return eddy.Behaviour
local function add(kind, name, what, declared)
  local self = setmetatable({
    title = name,
    what = what,
    declared = declared,
    name = declared.name,
    parent = declared.parent,
    chosen = NOTHING,
    plans = {},
    kind = watchdog.kind(what, declared.time_limit),
    match = match.compile(what, declared.match, declared.otherwise),
    on_stop = declared.on_stop or false,
    idle = declared.idle or false,
    supervisor = declared.supervisor or false,
    after_turn = declared.idle and life.note_activity or false,
    inherited = kind == "context" and declared,
    by_key = setmetatable({}, { __mode = "kv" }),
  }, Behaviour)
  require("eddy.base.fingerprint").treat_as_name(self.by_key, "refs")
  for first, handler in pairs(declared.on or NOTHING) do
    options.argument(("%s: on[%s]"):format(what, errors.show(first)), options.callable, handler)
  end
  self.behaviour, self.number = self, C.tree_behaviour(registry.tree, what)
  if self.number == 0 then
    errors.raise("full", "%s: an app may declare %d behaviours", what, C.TREE_MOST_BEHAVIOURS)
  end
  handlers.build(self)
  local held = declarations.add(kind, name, self)
  publish(held)
  return held
end

---@type table<string, eddy.Check>
local SCHEMA = {
  init = options.callable,
  on = options.table,
  match = options.list,
  otherwise = options.callable,
  on_error = options.callable,
  on_stop = options.callable,
  upgrade = options.callable,
  idle = options.interval,
  durable = options.boolean,
}
for name, check in pairs(settings.ACTOR) do
  SCHEMA[name] = check
end

local behaviour = {}

---Declares how a kind of actor behaves.
---@param name string
---@param given eddy.BehaviourOptions
---@return eddy.Behaviour
function behaviour.declare(name, given)
  local what = declarations.claim("behaviour", name)
  return add("behaviour", name, what, options.check(what, given, SCHEMA))
end

---The main cell adds the context to the tree, before any other cell starts.
---@param context eddy.Behaviour
---@return eddy.Ref
local function root_of(context)
  local found = refs.type()
  if cell.is_main then
    local plan = ffi.new("struct actor_plan", context.number, C.OVERFLOW_WAIT, C.TRAIT_CONTEXT, C.MAILBOX_UNBOUNDED)
    C.tree_add(handle, plan, 0, refs.ROOT, context.title, nil, 0, found)
    if found.context ~= context.number then errors.raise("invalid", "%s: an actor has that name", context.what) end
    return refs.intern(found)
  end
  -- A context that has been stopped gets a dead ref: no actor ever has the last generation.
  found.index, found.generation, found.context = 1, C.TREE_LAST_GENERATION, context.number
  return C.tree_child(handle, refs.ROOT, context.title) > 0 and refs.found(0) or refs.intern(found)
end

---Declares a single internal actor, which its first message starts. It holds none of the user's state, so a reload may
---remove it: it then handles what is queued, and is sent no more.
---@param name string
---@param given eddy.BehaviourOptions
---@return eddy.Ref
function behaviour.declare_helper(name, given)
  local what = declarations.claim("behaviour", name)
  return add("behaviour", name, what, rawset(options.check(what, given, SCHEMA), "is_helper", true)):get "queue"
end

---Declares the root of a separate tree, to pass as `parent`. Its options serve the actors in it that have none.
---@param name string
---@param given? eddy.ContextOptions
---@return eddy.Ref
function behaviour.declare_context(name, given)
  local what = declarations.claim("context", options.argument("the name of a context", settings.name, name))
  local context = add("context", name, what, options.check(what, given, settings.CONTEXT))
  context.root = root_of(context)
  return context.root
end

return behaviour
