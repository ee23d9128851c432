-- The asks or watchers that wait on an actor, oldest first. Members that no longer wait are dropped as the list grows,
-- so that a long-lived actor does not collect them.
local FIRST_SWEEP_SIZE = 16

---@class eddy.Waitlist
---@field private members any[]
---@field private places table<any, integer>
---@field private sweep_size integer
---@field private has_lapsed fun(member: any): boolean
local Waitlist = {}
Waitlist.__index = Waitlist

---@param has_lapsed fun(member: any): boolean
---@return eddy.Waitlist
function Waitlist.new(has_lapsed)
  return setmetatable({ members = {}, places = {}, sweep_size = FIRST_SWEEP_SIZE, has_lapsed = has_lapsed }, Waitlist)
end

---@return any[] # the members that have not lapsed; it is then empty
function Waitlist:take_all()
  local staying = {}
  for _, member in ipairs(self.members) do
    if member and not self.has_lapsed(member) then staying[#staying + 1] = member end
  end
  self.members, self.places = {}, {}
  return staying
end

---@private
function Waitlist:drop_lapsed()
  local members, places, count = self.members, self.places, 0
  for place = 1, #members do
    local member = members[place]
    local stays = member and not self.has_lapsed(member)
    members[place], count = nil, count + (stays and 1 or 0)
    if stays then members[count] = member end
    if places[member] then places[member] = stays and count or nil end
  end
  self.sweep_size = 2 * count + FIRST_SWEEP_SIZE
end

---Quicker than `add`, for a member that may be there twice and is never removed.
---@param member any
function Waitlist:append(member)
  if #self.members >= self.sweep_size then self:drop_lapsed() end
  self.members[#self.members + 1] = member
end

---@param member any is there once, however often it is added
function Waitlist:add(member)
  if self.places[member] then return end
  self:append(member)
  self.places[member] = #self.members
end

---@param member any
function Waitlist:remove(member)
  local place = self.places[member]
  if place then
    self.members[place], self.places[member] = false, nil
  end
end

return Waitlist
