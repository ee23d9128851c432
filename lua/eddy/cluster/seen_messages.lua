-- The serial of the last message that a partition's actors got from each sender. A sender that gets no reply sends its
-- batch again, perhaps to the next owner, so the serials are part of the partition's state.
local clock = require "eddy.runtime.clock"
local lifecycle = require "eddy.runtime.lifecycle"
local store = require "eddy.store.state"
local work = require("eddy.runtime.service").work

-- Each run of each process is a new sender, so those that have been silent for this long are forgotten.
local SPACE, KEPT_MS = "receipts", 24 * 3600 * 1000

---@class eddy.SeenMessages
---@field private state eddy.StatePartition
---@field private serials table<string, integer> by sender
---@field private unsaved table<string, boolean>
---@field private is_due? boolean a save is about to run
local SeenMessages = {}
SeenMessages.__index = SeenMessages

---@param number integer
---@return eddy.SeenMessages
function SeenMessages.open(number)
  local self = setmetatable({ state = store.open(SPACE, number), serials = {}, unsaved = {} }, SeenMessages)
  for from, stored in pairs(self.state:list()) do
    local serial, time = stored:match "^(%d+) (%d+)$"
    if clock.now() - tonumber(time) < KEPT_MS then
      self.serials[from] = tonumber(serial)
    else
      self.state:put(from, nil)
    end
  end
  return self
end

function SeenMessages:save()
  self.is_due = false
  for from in pairs(self.unsaved) do
    self.state:put(from, ("%d %d"):format(self.serials[from], clock.now()))
    self.unsaved[from] = nil
  end
end

---@param from string
---@param serial integer
---@param is_durable boolean the message's effect may outlive this process, so its serial must too
---@return boolean is_new
function SeenMessages:add(from, serial, is_durable)
  if serial <= (self.serials[from] or 0) then return false end
  self.serials[from], self.unsaved[from] = serial, true
  if (is_durable or lifecycle.reached.stop) and not self.is_due then
    self.is_due = true
    work(self.save, self)
  end
  return true
end

function SeenMessages:close()
  self:save()
  self.state:close()
end

return SeenMessages
