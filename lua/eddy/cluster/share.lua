-- The partitions that this process owns, as the main cell knows them: it has each holder take them up and drop them.
local cell = require "eddy.runtime.cell"
local errors = require "eddy.base.errors"
local lifecycle = require "eddy.runtime.lifecycle"
local service = require "eddy.runtime.service"
local store = require "eddy.store.state"
local wait = require "eddy.runtime.wait"

local PARTITIONS = store.PARTITIONS

local share = {
  ---A holder uses those of lower tiers, so it takes a partition up after them and drops it before them.
  TIERS = { STATE = 1, ACTORS = 2, LOOPS = 3 },
}

---@class eddy.ClusterHolder: eddy.StateHolder
---@field tier? integer default: STATE

---@class eddy.Tenant
---@field holder eddy.ClusterHolder
---@field tier integer
---@field held table<integer, boolean> from the start of `take_up` to the end of `drop`
---@field ready table<integer, boolean> from the end of `take_up`
---@field is_busy boolean
---@field is_replaced? boolean a reload has made another holder of its space
---@field replaces? eddy.Tenant

---@type eddy.Tenant[]
local tenants = {}
---@type table<integer, "owned"|"leaving">
local partitions = {}
local has_joined, joined = false, wait.signal()
---@type eddy.Tell?
local tell

---@param number integer
---@param tier integer
---@return boolean # whether every holder below that tier has taken the partition up
local function is_ready_below(number, tier)
  for _, tenant in ipairs(tenants) do
    if tenant.tier < tier and not tenant.is_replaced and not tenant.ready[number] then return false end
  end
  return true
end

---@param number integer
---@param tier integer
---@return boolean # whether every holder above that tier has dropped it
local function is_dropped_above(number, tier)
  for _, tenant in ipairs(tenants) do
    if tenant.tier > tier and tenant.held[number] then return false end
  end
  return true
end

---@param tenant eddy.Tenant
---@return "take_up"|"drop" method
---@return integer[] numbers
local function next_step(tenant)
  local gains, losses = {}, {}
  for number = 0, PARTITIONS - 1 do
    local state, is_held = partitions[number], tenant.held[number]
    local is_wanted = state == "owned" and not tenant.is_replaced
    local is_vacant = not (tenant.replaces and tenant.replaces.held[number])
    if is_wanted and not is_held and is_vacant and is_ready_below(number, tenant.tier) then
      gains[#gains + 1] = number
    elseif is_held and (tenant.is_replaced or state == "leaving" and is_dropped_above(number, tenant.tier)) then
      losses[#losses + 1] = number
    end
  end
  if #gains > 0 then return "take_up", gains end
  return "drop", losses
end

---@type fun()
local stir

---@param tenant eddy.Tenant
local function serve(tenant)
  local method, numbers = next_step(tenant)
  local is_gain = method == "take_up" or nil
  for _, number in ipairs(numbers) do
    tenant.held[number] = true
  end
  local ok, err = xpcall(tenant.holder[method], errors.capture, tenant.holder, numbers)
  if not ok and not store.is_refusal(errors.capture(err)) then
    lifecycle.abort("the state of " .. tenant.holder.space .. " cannot be moved", errors.capture(err))
  end
  for _, number in ipairs(numbers) do
    tenant.held[number], tenant.ready[number] = is_gain, is_gain
    -- One refusal may have kept the holder from the rest, so they all go round again.
    if not ok and is_gain and tell then tell("give_up", number) end
  end
  tenant.is_busy = false
  stir()
end

function stir()
  -- What is left is freed all at once as the process leaves.
  if lifecycle.reached.stop or lifecycle.reached.release then return end
  for _, tenant in ipairs(tenants) do
    if not tenant.is_busy and #select(2, next_step(tenant)) > 0 then
      tenant.is_busy = true
      service.work(serve, tenant)
    end
  end
  for number, state in pairs(partitions) do
    if state == "leaving" and is_dropped_above(number, 0) then
      partitions[number] = nil
      assert(tell)("dropped", number)
    end
  end
end

---What the member tells.
local news = {}

function news.joined()
  has_joined = true
  joined:notify()
end

---@param number integer
function news.take_up(_, number)
  partitions[number] = "owned"
  stir()
end

---@param number integer
function news.drop(_, number)
  partitions[number] = "leaving"
  stir()
end

---Joins the cluster, if this is the first holder.
---@param holder eddy.ClusterHolder|eddy.StateHolder
function share.manage(holder)
  assert(cell.is_main)
  local tenant = { holder = holder, tier = holder.tier or share.TIERS.STATE, held = {}, ready = {}, is_busy = false }
  local spaces = { holder.space }
  for _, other in ipairs(tenants) do
    if other.holder.space == holder.space then
      other.is_replaced, tenant.replaces = true, other
    end
    if not other.is_replaced then spaces[#spaces + 1] = other.holder.space end
  end
  tenants[#tenants + 1] = tenant
  table.sort(spaces)
  tell = tell or service.start("eddy.cluster.member", news, {})
  tell("describe", require("eddy.connectors.nats.names").digest(table.concat(spaces, "\n")))
  stir()
end

---Returns once the app's streams exist.
function share.await_joined()
  while not has_joined do
    joined:wait "joining the cluster"
  end
end

return share
