-- Has a durable window's `run` change a durable actor once, though a crash makes the window give the row again. Its
-- messages are tagged with an id that follows from the row, for which the actor keeps receipts until the next commit.
local hash = require "eddy.base.hash"

---@class eddy.RowSends
---@field private what string names the window and its loop
---@field private time number of the latest row that has sent
---@field private counts table<string, integer?> of the rows of that time, since a join may give equal ones
---@field private uncut string[] ids
---@field private cut_off string[] those that the last cut covers
local Sends = {}
Sends.__index = Sends

---@param what string
---@return eddy.RowSends
function Sends.new(what) return setmetatable({ what = what, time = 0, counts = {}, uncut = {}, cut_off = {} }, Sends) end

---@param packed_row string
---@param time number
---@return string id
function Sends:add(packed_row, time)
  if time ~= self.time then
    self.time, self.counts = time, {}
  end
  local row = bit.tohex(hash.of_text(packed_row))
  self.counts[row] = (self.counts[row] or 0) + 1
  self.uncut[#self.uncut + 1] = ("%s %.17g %s %d"):format(self.what, time, row, self.counts[row])
  return self.uncut[#self.uncut]
end

function Sends:cut()
  self.cut_off, self.uncut = self.uncut, {}
end

---The last cut is committed, so its rows will not be given again.
function Sends:confirm()
  if not self.cut_off[1] then return end
  require("eddy.actor.durable.settlements").forget_calls(self.cut_off)
  self.cut_off = {}
end

return Sends
