-- Actors, as `eddy` offers them, and their part in the end of a run.
local behaviour = require "eddy.actor.behaviour"
local cell = require "eddy.runtime.cell"
local dead_letters = require "eddy.actor.dead_letters"
local errors = require "eddy.base.errors"
local life = require "eddy.actor.life"
local lifecycle = require "eddy.runtime.lifecycle"
local options = require "eddy.base.options"
local refs = require "eddy.actor.ref"
local registry = require "eddy.actor.registry"
local turns = require "eddy.actor.turn"
local watchdog = require "eddy.runtime.watchdog"
require "eddy.actor.sorter"
require "eddy.actor.supervise"

local C, handle = registry.C, registry.handle
-- Actors by key could start each other from `on_stop` for ever.
local MOST_WAVES = 1000

local actor = {
  declare = behaviour.declare,
  context = behaviour.declare_context,
  dead_letters = dead_letters.handle,
  defer = require "eddy.actor.defer",
  self = turns.actor,
  sender = turns.sender,
}

---@return eddy.Ref?
function actor.parent()
  local ref = turns.actor()
  if not ref then return nil end
  local slot = C.tree_parent_slot(handle, ref)
  if slot > 0 then return registry.refs[slot] end
  return refs.parent_of(ref)
end

---@param path string such as "/a/b"
---@return eddy.Ref?
function actor.find(path)
  if not options.argument("eddy.find: the path", options.name, path):find "^/" then
    errors.raise("invalid", 'eddy.find: the path must start with "/"; got %s', errors.show(path))
  end
  local ref, position = nil, 1
  while position < #path do
    -- The name of an actor by key has two parts.
    local parent, name = ref or refs.ROOT, path:match("^/([^/]*/[^/]+)", position)
    if not (name and C.tree_child(handle, parent, name) > 0) then
      name = path:match("^/([^/]*)", position)
      if C.tree_child(handle, parent, name) == 0 then return nil end
    end
    ref, position = refs.found(0), position + #name + 1
    if not ref or not ref:alive() then return nil end
  end
  return ref
end

lifecycle.on("release", function()
  for _, ref in ipairs(registry.refs) do
    if ref then life.kill(ref) end
    watchdog.note_progress()
  end
end)

-- Root actors stop one behaviour at a time, the newest first, so that an `on_stop` can still use older actors.
local waves = 0
local function stop_next_roots()
  if not (cell.is_main and lifecycle.reached.stop) or waves == MOST_WAVES then return false end
  local roots = refs.all_found(C.tree_dismiss_roots(handle))
  for _, root in ipairs(roots) do
    life.stop(root)
    watchdog.note_progress()
  end
  waves = waves + (refs.addresses[roots[1]] and 1 or 0)
  return #roots > 0
end

lifecycle.on("stop", stop_next_roots)
lifecycle.on("unstick", stop_next_roots)

return actor
