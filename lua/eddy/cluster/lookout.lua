-- Watches an actor of this process for one `join` or `watch` in another (see eddy.cluster.signals). On the main cell.
local birth = require "eddy.actor.activation"
local declarations = require "eddy.runtime.declarations"
local life = require "eddy.actor.life"
local turns = require "eddy.actor.turn"

local NAME = "cluster lookout"
-- One that is not reminded for so long has lost its waiter.
local IDLE = "10m"

local lookout = {}

---By waiter. It is also the lookout's key.
---@type table<string, fun(reason: string)>
local answers = {}

---@param waiter string
---@return eddy.Ref
local function ref_of(waiter) return declarations.find("behaviour", NAME):get(waiter) end

function lookout.declare()
  require("eddy.actor.behaviour").declare_helper(NAME, {
    idle = IDLE,
    init = function(self, waiter) self.waiter = waiter end,
    on = {
      remind = function() end,
      terminated = function(self, _, reason)
        if answers[self.waiter] then answers[self.waiter](reason) end
        life.stop(turns.actor() --[[@as eddy.Ref]])
      end,
    },
    on_stop = function(self) answers[self.waiter] = nil end,
  })
end

---@param target eddy.Ref
---@param answer fun(reason: string)
---@param waiter string
function lookout.post(target, answer, waiter)
  if not birth.is_alive(target) then return answer "stopped" end
  answers[waiter] = answer
  ref_of(waiter):tell "remind"
  life.watch(target, ref_of(waiter))
end

---If nobody here looks out for it, the answer was lost, or the actor has ended with its process or its partition.
---@param answer fun(reason: string)
---@param waiter string
function lookout.remind(_, answer, waiter)
  if not answers[waiter] then return answer "stopped" end
  ref_of(waiter):tell "remind"
end

---@param waiter string
function lookout.dismiss(_, _, waiter) life.stop(ref_of(waiter)) end

return lookout
