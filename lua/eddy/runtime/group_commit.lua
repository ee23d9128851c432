-- Runs a slow commit one round at a time. All that is requested during one round is covered by the next, so a sync
-- or a round trip is shared by more work as the load grows.
local Keepalive = require "eddy.runtime.keepalive"
local fiber = require "eddy.runtime.fiber"

---@class eddy.GroupCommit
---@field private commit fun(owner: any)
---@field private owner any
---@field private is_requested boolean
---@field private is_running boolean
---@field private keepalive eddy.Keepalive
local GroupCommit = {}
GroupCommit.__index = GroupCommit

---@generic T
---@param commit fun(owner: T) may wait, and must not raise. A shutdown waits for it and does not cancel it
---@param owner? T
---@return eddy.GroupCommit
function GroupCommit.new(commit, owner)
  local self = { commit = commit, owner = owner, is_requested = false, is_running = false }
  self.keepalive = Keepalive.new "work"
  return setmetatable(self, GroupCommit)
end

---@private
function GroupCommit:run_round()
  self.is_requested = false
  self.commit(self.owner)
  self.is_running = false
  -- The next round gets a new fiber, so that the handlers that this round has woken can still join it.
  if self.is_requested then return self:request() end
  self.keepalive:set(false)
end

---Has a round begin once the fibers that are ready have run, or after the round in progress.
function GroupCommit:request()
  self.is_requested = true
  if self.is_running then return end
  self.is_running = true
  self.keepalive:set(true)
  fiber.spawn_internal(self.run_round, self)
end

---@return boolean # whether a round is in progress or about to begin
function GroupCommit:is_busy() return self.is_running end

return GroupCommit
