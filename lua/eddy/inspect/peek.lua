-- The REPL's `state`, `mailbox` and `instances`: copies of what only another handler, maybe on another cell, can see.
local cell = require "eddy.runtime.cell"
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local mail = require "eddy.runtime.mail"
local message = require "eddy.value.message"
local options = require "eddy.base.options"

local peek = {}

local USUAL_LIMIT, MOST_DEPTH, MOST_TABLES = 20, 32, 100000

---A copy that can cross cells, with text in the place of what cannot.
---@param value any
---@param walk? { open: table<table, boolean>, depth: integer, tables: integer }
---@return any
local function portable(value, walk)
  local ok, copy = pcall(message.copy, value)
  if ok then return copy end
  if type(value) ~= "table" then return "<" .. tostring(value) .. ">" end
  walk = walk or { open = {}, depth = 0, tables = 0 }
  if walk.open[value] then return "<cycle>" end
  if walk.depth == MOST_DEPTH or walk.tables == MOST_TABLES then return "<...>" end
  copy, walk.open[value], walk.depth, walk.tables = {}, true, walk.depth + 1, walk.tables + 1
  for key, item in next, value do
    copy[type(key) == "table" and tostring(key) or portable(key, walk)] = portable(item, walk)
  end
  walk.open[value], walk.depth = nil, walk.depth - 1
  return copy
end

---These functions run on the cell that is inspected.
local here = {}

local on_cell = mail.procedure(
  "eddy.inspect.peek",
  "inspecting another cell",
  function(name, ...) return here[name](...) end
)

---@param id integer
---@param name string
---@param ... any
---@return any
local function call_in(id, name, ...)
  if id == cell.id then return here[name](...) end
  return on_cell(id, name, ...)
end

---@param ref eddy.Ref
local function require_alive(ref)
  if not require("eddy.actor.activation").find(ref) then errors.raise("stopped", "%s is not alive", tostring(ref)) end
end

---@param given any
---@param what string
---@return eddy.Ref
local function actor_named(given, what)
  local ref = given
  if type(given) == "string" then
    ref = require("eddy.actor").find(given)
      or errors.raise("invalid", "%s: no actor is at %s", what, errors.show(given))
  end
  ref = options.argument(what .. ": the actor", require("eddy.actor.ref").check, ref)
  require_alive(ref)
  return ref
end

---@param ref eddy.Ref
---@return table?
function here.state(ref)
  require_alive(ref)
  return portable(require("eddy.actor.registry").selves[ref.slot] or nil)
end

---A copy of the actor's `self`, taken even while it waits in a handler. Nil before its `init`.
---@param actor eddy.Ref|string a ref or a path
---@return table?
function peek.state(actor)
  local ref = actor_named(actor, "state")
  return call_in(ref.cell, "state", ref)
end

---@param ref eddy.Ref
---@param limit integer
---@return table
function here.mailbox(ref, limit)
  require_alive(ref)
  local registry, envelopes = require "eddy.actor.registry", require "eddy.actor.envelopes"
  local C = require("eddy.base.host").bind "actor/stats"
  local sorter = registry.extras[ref.slot] and registry.extras[ref.slot].sorter
  local waiting, messages = sorter and sorter:peek(limit) or {}, {}
  local envelope = C.stats_next_envelope(registry.handle, ref, 0)
  while envelope > 0 and #waiting < limit do
    waiting[#waiting + 1], envelope = envelope, C.stats_next_envelope(registry.handle, ref, envelope)
  end
  for place, each in ipairs(waiting) do
    messages[place] = portable { require("eddy.actor.values").spread(envelopes.values(each)) }
  end
  return { size = C.mailbox_size(registry.handle, ref), messages = messages, busy = registry.is(ref, C.STATE_BUSY) }
end

---The messages that wait for the actor, oldest first.
---@param actor eddy.Ref|string
---@param limit? integer default 20
---@return { size: integer, messages: any[][], busy: boolean }
function peek.mailbox(actor, limit)
  local ref = actor_named(actor, "mailbox")
  return call_in(ref.cell, "mailbox", ref, options.argument("mailbox: the limit", options.count, limit or USUAL_LIMIT))
end

---@param name string
---@param key any
---@param limit integer
---@return table[]
function here.instances(name, key, limit)
  local window = declarations.find("window", name) or declarations.find("join", name)
  return portable(window and window:open_rows(key, limit) or {})
end

---@param name string
---@param key any
---@param limit integer
---@return table[]
local function instances_of_rule(name, key, limit)
  local found = {}
  for place, row in
    ipairs(require("eddy.rule.workflow.control").instances(name, key, { limit = limit, history = true }))
  do
    found[place] =
      { key = row.key, event = row.event, now = row.now, at = row.at, deadline = row.deadline, step = row.step }
    found[place].events, found[place].calling =
      row.events[1] ~= nil and row.events or nil, row.state == "calling" or nil
    found[place].parked = row.error
  end
  return found
end

---A rule's live instances on all cells: each one's key, starting event, present, line, deadline and trace so far.
---For a window it gives the open rows, and for a join the waiting events.
---@param rule eddy.Rule|eddy.Window|string
---@param key? any only those of this key
---@param limit? integer default 20
---@return table[]
function peek.instances(rule, key, limit)
  local name, rules = type(rule) == "table" and rule.name or tostring(rule), declarations.all "rule"
  local is_known = rules[name] or declarations.find("window", name) or declarations.find("join", name)
  if not is_known then errors.raise("invalid", "there is no rule %s", options.unknown(name, rules)) end
  limit = options.argument("instances: the limit", options.count, limit or USUAL_LIMIT)
  if rules[name] then return instances_of_rule(name, key, limit) end
  local found = here.instances(name, key, limit)
  -- What is declared in a REPL's own host exists only in its main cell.
  for _, id in ipairs(require("eddy.runtime.scheduler").has_cells() and cell.others() or {}) do
    local more = #found < limit and on_cell(id, "instances", name, key, limit - #found) or {}
    table.move(more, 1, #more, #found + 1, found)
  end
  return found
end

return peek
