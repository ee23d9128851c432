-- Tells each holder of state which partitions to take up and to drop, as the member gains and loses them. On the main
-- cell.
local cell = require "eddy.runtime.cell"
local errors = require "eddy.base.errors"
local lifecycle = require "eddy.runtime.lifecycle"
local service = require "eddy.runtime.service"
local store = require "eddy.store.state"
local wait = require "eddy.runtime.wait"

local PARTITIONS = store.PARTITIONS

local assignment = {
  ---A holder uses those of lower tiers, so it takes a partition up after them and drops it before them.
  TIERS = { STATE = 1, ACTORS = 2, LOOPS = 3 },
}

---@class eddy.ClusterHolder: eddy.StateHolder
---@field tier? integer default: STATE

---@class eddy.HolderEntry
---@field holder eddy.ClusterHolder
---@field tier integer
---@field held table<integer, boolean> from the start of `take_up` to the end of `drop`
---@field ready table<integer, boolean> from the end of `take_up`
---@field is_busy boolean
---@field is_replaced? boolean a reload has made another holder of its space
---@field replaces? eddy.HolderEntry

---@type eddy.HolderEntry[]
local entries = {}
---@type table<integer, "owned"|"leaving">
local partitions = {}
---How many partitions the member has, if that is its share and none is free.
---@type integer|false
local balanced_at = false
local has_joined, joined = false, wait.signal()
---@type eddy.Tell?
local tell

---@param number integer
---@param tier integer
---@return boolean # whether every holder below that tier has taken the partition up
local function is_ready_below(number, tier)
  for _, entry in ipairs(entries) do
    if entry.tier < tier and not entry.is_replaced and not entry.ready[number] then return false end
  end
  return true
end

---@param number integer
---@param tier integer
---@return boolean # whether every holder above that tier has dropped it
local function is_dropped_above(number, tier)
  for _, entry in ipairs(entries) do
    if entry.tier > tier and entry.held[number] then return false end
  end
  return true
end

---@param entry eddy.HolderEntry
---@return "take_up"|"drop" method
---@return integer[] numbers
local function next_step(entry)
  local gains, losses = {}, {}
  for number = 0, PARTITIONS - 1 do
    local state, is_held = partitions[number], entry.held[number]
    local is_wanted = state == "owned" and not entry.is_replaced
    local is_vacant = not (entry.replaces and entry.replaces.held[number])
    if is_wanted and not is_held and is_vacant and is_ready_below(number, entry.tier) then
      gains[#gains + 1] = number
    elseif is_held and (entry.is_replaced or state == "leaving" and is_dropped_above(number, entry.tier)) then
      losses[#losses + 1] = number
    end
  end
  if #gains > 0 then return "take_up", gains end
  return "drop", losses
end

---@type fun()
local reconcile

---@param entry eddy.HolderEntry
local function serve(entry)
  local method, numbers = next_step(entry)
  local is_gain = method == "take_up" or nil
  for _, number in ipairs(numbers) do
    entry.held[number] = true
  end
  local ok, err = xpcall(entry.holder[method], errors.capture, entry.holder, numbers)
  if not ok and not store.is_refusal(errors.capture(err)) then
    lifecycle.abort("the state of " .. entry.holder.space .. " cannot be moved", errors.capture(err))
  end
  for _, number in ipairs(numbers) do
    entry.held[number], entry.ready[number] = is_gain, is_gain
    -- After one refusal the holder may not have opened the rest, so all are given up and claimed again.
    if not ok and is_gain and tell then tell("give_up", number) end
  end
  entry.is_busy = false
  reconcile()
end

function reconcile()
  -- A process that ends frees all of its partitions at once.
  if lifecycle.reached.stop or lifecycle.reached.release then return end
  for _, entry in ipairs(entries) do
    if not entry.is_busy and #select(2, next_step(entry)) > 0 then
      entry.is_busy = true
      service.work(serve, entry)
    end
  end
  for number, state in pairs(partitions) do
    if state == "leaving" and is_dropped_above(number, 0) then
      partitions[number] = nil
      assert(tell)("dropped", number)
    end
  end
end

---The messages from the member.
local news = {}

function news.upgrade()
  service.work(function()
    require("eddy.cluster.format_1").convert()
    assert(tell) "take_part"
  end, nil, function(_, err) lifecycle.abort("the cluster cannot be converted from format 1", err) end)
end

---@param count integer|false
function news.balanced(_, count) balanced_at = count end

function news.joined()
  has_joined = true
  joined:notify()
end

---@param number integer
function news.take_up(_, number)
  partitions[number] = "owned"
  reconcile()
end

---@param number integer
function news.drop(_, number)
  partitions[number] = "leaving"
  reconcile()
end

---Joins the cluster, if this is the first holder.
---@param holder eddy.ClusterHolder|eddy.StateHolder
function assignment.manage(holder)
  assert(cell.is_main)
  local entry =
    { holder = holder, tier = holder.tier or assignment.TIERS.STATE, held = {}, ready = {}, is_busy = false }
  local spaces = { holder.space }
  for _, other in ipairs(entries) do
    if other.holder.space == holder.space then
      other.is_replaced, entry.replaces = true, other
    end
    if not other.is_replaced then spaces[#spaces + 1] = other.holder.space end
  end
  entries[#entries + 1] = entry
  table.sort(spaces)
  tell = tell or service.start("eddy.cluster.member", news, {})
  tell("describe", require("eddy.connectors.nats.names").digest(table.concat(spaces, "\n")))
  reconcile()
end

---@param holder eddy.ClusterHolder
---@return boolean # whether it has taken up all of this process's share, and no partition is moving
function assignment.is_balanced(holder)
  local count = 0
  for _, entry in ipairs(entries) do
    for _ in pairs(entry.holder == holder and entry.ready or {}) do
      count = count + 1
    end
  end
  return count == balanced_at
end

---Returns once the app's streams exist, and have the present format.
function assignment.await_joined()
  while not has_joined do
    joined:wait "joining the cluster"
  end
end

return assignment
