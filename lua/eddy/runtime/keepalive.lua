-- Handles that keep the process alive. A run ends once no cell holds one, and no fiber or strong timer is left.
local cell = require "eddy.runtime.cell"
local C = require("eddy.base.host").bind()

---@alias eddy.KeepaliveReason
---| "work" # work is in progress, and a drain waits for it
---| "io" # real I/O is in progress, and the virtual clock stands still for it
---| "service" # something may arrive from outside, such as a request or a message
---| "spinning" # the cell polls and never sleeps

---@class eddy.Keepalive
---@field private reason eddy.KeepaliveReason
---@field private is_held boolean
---@field private count integer
local Keepalive = {}
Keepalive.__index = Keepalive

local load = C.cell_load(cell.handle)

---@param reason eddy.KeepaliveReason
---@return eddy.Keepalive # not held yet
function Keepalive.new(reason) return setmetatable({ reason = reason, is_held = false, count = 0 }, Keepalive) end

---@param reason eddy.KeepaliveReason
---@return integer # how many handles this cell holds for that reason
function Keepalive.count_held(reason) return load[reason] end

---Takes or releases the handle. Setting it to what it already is does nothing.
---@param is_held boolean
function Keepalive:set(is_held)
  if is_held == self.is_held then return end
  self.is_held, load[self.reason] = is_held, load[self.reason] + (is_held and 1 or -1)
end

---For a handle that stands for many things, such as requests in flight: holds it while there are any.
---@param change integer how many more there are
function Keepalive:add(change)
  self.count = self.count + change
  self:set(self.count > 0)
end

return Keepalive
