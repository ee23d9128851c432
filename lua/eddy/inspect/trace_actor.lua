-- What `eddy trace` shows of a behaviour, of one actor, and of a channel.
local cell = require "eddy.runtime.cell"
local declarations = require "eddy.runtime.declarations"

local trace_actor = {}

---@param tracer eddy.Tracer
---@param behaviour eddy.Behaviour
---@param only? eddy.Ref
function trace_actor.behaviour(tracer, behaviour, only)
  local function path_if_wanted(ref) return (not only or only == ref) and tracer:admits() and ref:path() end
  local function answered(path, ...)
    if path and (... ~= nil or select("#", ...) > 1) then tracer:record(path, "returns", ...) end
    return ...
  end
  local function traced(handler, ...)
    local named = { ... }
    return function(state, ...)
      local path = path_if_wanted(require("eddy.actor").self())
      if path and #named == 0 then tracer:record(path, "message", ...) end
      if path and #named > 0 then tracer:record(path, "message", named[1], ...) end
      return answered(path, handler(state, ...))
    end
  end
  for first in pairs(behaviour.on) do
    tracer:wrap(behaviour.on, first, function(handler) return traced(handler, first) end)
  end
  tracer:wrap(behaviour, "fall_back", traced)
  tracer:wrap(require "eddy.actor.runner", "on_failure", function(on_failure)
    return function(turn, err)
      local path = require("eddy.actor.registry").behaviour_of(turn.actor) == behaviour and path_if_wanted(turn.actor)
      if path then tracer:record(path, "failed", err) end
      return on_failure(turn, err)
    end
  end)
end

---A channel's calls, as each subscriber gets them.
---@param tracer eddy.Tracer
---@param channel eddy.Channel
function trace_actor.channel(tracer, channel)
  for name in pairs(channel.named) do
    trace_actor.behaviour(tracer, declarations.find("behaviour", channel.name .. ":" .. name))
  end
end

---@param tracer eddy.Tracer
---@param path string
---@return boolean found
function trace_actor.path(tracer, path)
  local ref = require("eddy.actor").find(path)
  local is_here = ref and require("eddy.actor.birth").find(ref) and ref.cell == cell.id
  if ref and is_here then trace_actor.behaviour(tracer, require("eddy.actor.registry").behaviour_of(ref), ref) end
  return ref ~= nil
end

return trace_actor
