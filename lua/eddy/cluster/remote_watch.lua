-- Watches an actor of this process on behalf of a `join` or `watch` in another (eddy.cluster.router). Each such waiter
-- gets a helper actor here as its proxy. On the main cell.
local declarations = require "eddy.runtime.declarations"
local routing = require "eddy.actor.routing"

local NAME = "cluster watcher"
-- A proxy that gets no reminder for so long has lost its waiter.
local IDLE = "10m"

local remote_watch = {}

---By waiter, which is also the proxy's key.
---@type table<string, fun(reason: string)>
local answers = {}

---@param waiter string
---@return eddy.Ref
local function proxy_of(waiter) return declarations.find("behaviour", NAME):get(waiter) end

function remote_watch.declare()
  routing.declare_helper(NAME, {
    idle = IDLE,
    init = function(self, waiter) self.waiter = waiter end,
    on = {
      remind = function() end,
      terminated = function(self, _, reason)
        if answers[self.waiter] then answers[self.waiter](reason) end
        routing.stop(routing.running_actor() --[[@as eddy.Ref]])
      end,
    },
    on_stop = function(self) answers[self.waiter] = nil end,
  })
end

---@param target eddy.Ref
---@param answer fun(reason: string)
---@param waiter string
function remote_watch.watch(target, answer, waiter)
  if not routing.is_alive(target) then return answer "stopped" end
  answers[waiter] = answer
  proxy_of(waiter):tell "remind"
  routing.watch(target, proxy_of(waiter))
end

---If the waiter has no proxy here, the answer was lost, or the actor has ended with its process or its partition.
---@param answer fun(reason: string)
---@param waiter string
function remote_watch.remind(_, answer, waiter)
  if not answers[waiter] then return answer "stopped" end
  proxy_of(waiter):tell "remind"
end

---@param waiter string
function remote_watch.unwatch(_, _, waiter) routing.stop(proxy_of(waiter)) end

return remote_watch
