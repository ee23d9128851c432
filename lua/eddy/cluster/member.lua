-- This process's part in the cluster, on the service cell: it renews its lease, and keeps its share of the partitions.
--
--   free ──> loading ──> held ──(too many, or lost)──> dropping ──> dropped ──> free
--
-- Every member applies the same rule to the same lease table: one with more than its share releases some, and one with
-- less takes what is free. JetStream decides who was first.
local JetStream = require "eddy.connectors.nats.jetstream"
local StateLog = require "eddy.cluster.state_log"
local LeaseTable = require "eddy.cluster.lease_table"
local ownership = require "eddy.cluster.ownership"
local clock = require "eddy.runtime.clock"
local errors = require "eddy.base.errors"
local lifecycle = require "eddy.runtime.lifecycle"
local log = require "eddy.runtime.log"
local settings = require "eddy.cluster.settings"
local store = require "eddy.store.state"
local work = require("eddy.runtime.service").work

local PARTITIONS, LEASE_MS = store.PARTITIONS, settings.lease_ms
local RENEWALS_A_LEASE, TICK_MS, SOON_MS, MOST_BATCHES = 8, 100, 10, 16384

---@class eddy.OwnedPartition
---@field state "loading"|"held"|"dropping"|"dropped"
---@field is_lost boolean
---@field log eddy.StateLog

---@class eddy.ClusterMember
---@field tell eddy.Tell the main cell
---@field jetstream eddy.JetStream
---@field leases eddy.LeaseTable
---@field id string
---@field epoch integer goes up each time that its lease lapses
---@field outage eddy.Outage of its renewals
---@field spaces string
---@field valid_until number|false by the real clock; false while it has no lease
---@field partitions table<integer, eddy.OwnedPartition>
---@field known string the living, as last logged
---@field is_over boolean
local Member = {}
Member.__index = Member

---@private
---@param number integer
---@param is_lost boolean
function Member:release(number, is_lost)
  local partition = self.partitions[number]
  if is_lost then
    partition.is_lost = true
    ownership.set_lease(number, 0)
    partition.log:revoke()
  end
  if partition.state ~= "held" then return end
  partition.state = "dropping"
  self.tell("drop", number)
end

---@private
function Member:check_lease()
  if not self.valid_until or clock.real() < self.valid_until then return end
  log.warn "the cluster's lease ran out; this process gives up its partitions and joins again"
  self.valid_until, self.epoch = false, self.epoch + 1
  for number in pairs(self.partitions) do
    self:release(number, true)
  end
end

---@private
---@return string? cause
function Member:renew()
  local sent_at, epoch = clock.real(), self.epoch
  local cause = self.leases:announce(self.id, { life = epoch, lease = LEASE_MS, spaces = self.spaces })
  -- Others may have seen the lease lapse, even if this renewal came through.
  self:check_lease()
  if cause or epoch ~= self.epoch then return cause end
  self.valid_until = sent_at + LEASE_MS
  for number, partition in pairs(self.partitions) do
    if not partition.is_lost then ownership.set_lease(number, self.valid_until) end
  end
end

---@package
---@param err any
function Member:fail(err)
  self.is_over = true
  lifecycle.abort("the cluster cannot be used", errors.capture(err))
end

---@private
---@param number integer
function Member:acquire(number)
  local partition = { state = "loading", is_lost = false }
  local function is_valid() return not partition.is_lost and ownership.holds(number) end
  partition.log = StateLog.new(self.jetstream, number, is_valid, function() self:release(number, true) end)
  self.partitions[number] = partition
  ownership.set_lease(number, self.valid_until --[[@as number]])
  work(function()
    local ok, err = xpcall(partition.log.claim, errors.capture, partition.log)
    partition.state = ok and not partition.is_lost and "held" or "dropped"
    if partition.state == "held" then self.tell("take_up", number) end
    if not ok and not store.is_refusal(errors.capture(err)) then self:fail(err) end
  end)
end

---@param number integer the main cell has let go of it
function Member:dropped(number) self.partitions[number].state = "dropped" end

---@param number integer
function Member:give_up(number) self:release(number, true) end

---@param spaces string what the app partitions
function Member:describe(spaces) self.spaces = spaces end

---Acquires and releases partitions, to match the lease table.
---@private
---@param changes table<integer, table> gains the leases to give back
---@return integer[] kept
---@return integer[] free
function Member:review(changes)
  local kept, free = {}, {}
  for number = 0, PARTITIONS - 1 do
    local id, epoch = self.leases:owner(number)
    local is_mine = id == self.id and epoch == self.epoch
    if is_mine and not self.partitions[number] then self:acquire(number) end
    local partition = self.partitions[number]
    if partition and (partition.state == "dropped" or not is_mine) then self:release(number, true) end
    if partition and partition.state == "dropped" then
      if is_mine then
        changes[number] = {}
      else
        self.partitions[number] = nil
      end
    elseif is_mine and partition.state ~= "dropping" then
      kept[#kept + 1] = number
    elseif not id and not partition then
      free[#free + 1] = number
    end
  end
  return kept, free
end

---@private
---@param living string[]
function Member:report(living)
  local known = table.concat(living, " ")
  if known == self.known then return end
  self.known = known
  log.info(("cluster %s has %d %s"):format(settings.app, #living, #living == 1 and "process" or "processes"))
  for _, id in ipairs(living) do
    if self.leases.members[id].spaces ~= self.leases.members[self.id].spaces then
      return log.warn "another process has other loops or actors; outside a deploy, give each app its own ?name="
    end
  end
end

---@private
function Member:balance()
  local living, changes, rank = self.leases:living(), {}, nil
  for place, id in ipairs(living) do
    if id == self.id then rank = place - 1 end
  end
  if not rank then return end
  self:report(living)
  local share = math.floor(PARTITIONS / #living) + (rank < PARTITIONS % #living and 1 or 0)
  local kept, free = self:review(changes)
  for index = share + 1, #kept do
    self:release(kept[index], false)
  end
  -- Each member begins at another place in the list, so that few ask for the same partition.
  local first = math.floor(#free * rank / #living)
  for offset = 0, lifecycle.reached.stop and -1 or math.min(share - #kept, #free) - 1 do
    changes[free[(first + offset) % #free + 1]] = { id = self.id, life = self.epoch }
  end
  if next(changes) then self.leases:propose(changes) end
  self.leases:sweep(rank == 0)
  return next(changes) ~= nil
end

---Repeats a step on a timer that lets the process end.
---@private
---@param step fun(self: eddy.ClusterMember): number gives the pause before the next
function Member:run_repeatedly(step)
  local function run()
    if self.is_over then return end
    local ok, outcome = xpcall(step, errors.capture, self)
    if not ok then return self:fail(outcome) end
    clock.alarm(outcome, work, run, true)
  end
  work(run)
end

---@private
---@return number
function Member:heartbeat()
  self:check_lease()
  local cause = self:renew()
  if cause then
    self.outage:note(cause)
  else
    self.outage:finish()
  end
  return (cause or not self.valid_until) and TICK_MS or LEASE_MS / RENEWALS_A_LEASE
end

---@private
---@return number
function Member:tick()
  local cause = self.leases:refresh()
  self:check_lease()
  local has_proposed = not cause and self.valid_until and not self.is_over and self:balance()
  return has_proposed and SOON_MS or TICK_MS
end

---@package
function Member:join()
  local jetstream = JetStream.new(settings.url, "the cluster", "drain", self.outage)
  local inboxes, state = settings.inboxes, settings.state
  jetstream:make_stream { name = state.stream, subjects = { state.prefix .. ">" } }
  jetstream:make_stream {
    name = inboxes.stream,
    subjects = { inboxes.prefix .. ">" },
    max_msgs_per_subject = MOST_BATCHES,
    discard = "new",
    discard_new_per_subject = true,
  }
  jetstream:make_stream(LeaseTable.CONFIG)
  self.tell "joined"
  self:run_repeatedly(self.heartbeat)
  self:run_repeatedly(self.tick)
end

---All is committed by now, so one entry frees every partition.
---@package
function Member:leave()
  -- A forced shutdown does not wait for servers that may be silent.
  self.is_over, self.leases.jetstream.is_routine = true, lifecycle.reached.release
  if self.valid_until then pcall(self.leases.announce, self.leases, self.id, { life = self.epoch, lease = 0 }) end
end

---@param tell eddy.Tell
---@return eddy.ClusterMember
function Member.new(tell)
  local jetstream = JetStream.new(settings.url, "the cluster's state", "release")
  local self = setmetatable({
    tell = tell,
    jetstream = jetstream,
    leases = LeaseTable.new(JetStream.new(settings.url, jetstream.name, "drain")),
    id = jetstream.link.id,
    epoch = 1,
    outage = require("eddy.runtime.outage").new "the cluster",
    spaces = "",
    valid_until = false,
    partitions = {},
    known = "",
    is_over = false,
  }, Member)
  work(self.join, self, self.fail)
  lifecycle.on("close", function() work(self.leave, self) end)
  return self
end

return Member
