-- What `eddy trace` shows of a behaviour, of one actor, and of a channel.
local cell = require "eddy.runtime.cell"
local declarations = require "eddy.runtime.declarations"

local trace_actor = {}

---@param tracer eddy.Tracer
---@param behaviour eddy.Behaviour
---@param only? eddy.Ref
function trace_actor.behaviour(tracer, behaviour, only)
  ---The actors whose current message is being shown.
  local paths = {}
  tracer:on_detach(require("eddy.actor.handlers").listen(behaviour, function(ref, step, ...)
    local path = step == "returns" and paths[ref]
      or step ~= "returns" and (not only or only == ref) and tracer:admits() and ref:path()
    paths[ref] = step == "message" and path or nil
    if path and (step ~= "returns" or ... ~= nil or select("#", ...) > 1) then tracer:record(path, step, ...) end
  end))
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
  local is_here = ref and require("eddy.actor.activation").find(ref) and ref.cell == cell.id
  if ref and is_here then trace_actor.behaviour(tracer, require("eddy.actor.registry").behaviour_of(ref), ref) end
  return ref ~= nil
end

return trace_actor
