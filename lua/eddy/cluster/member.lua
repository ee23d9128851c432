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
local format_mark = require "eddy.cluster.format_mark"
local lifecycle = require "eddy.runtime.lifecycle"
local log = require "eddy.runtime.log"
local settings = require "eddy.cluster.settings"
local store = require "eddy.store.state"
local streams = require "eddy.connectors.nats.streams"
local work = require("eddy.runtime.service").work

local PARTITIONS, LEASE_MS = store.PARTITIONS, settings.lease_ms
local RENEWALS_A_LEASE, TICK_MS, SOON_MS, MOST_BATCHES, FORMAT = 8, 100, 10, 16384, 2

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
---@field outage eddy.Outage of the lease table
---@field verified integer|false the link's `interruptions` when its partitions' logs were last found whole
---@field renewal_fault string? why the last renewal has failed
---@field spaces string
---@field valid_until number|false by the real clock; false while it has no lease
---@field partitions table<integer, eddy.OwnedPartition>
---@field balanced_at integer|false as last told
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
  local cause = self.leases:announce(self.id, { life = epoch, lease = LEASE_MS, spaces = self.spaces, format = FORMAT })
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

---@param number integer the main cell has dropped it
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
  local balanced_at = #kept == share and #free == 0 and share
  if balanced_at ~= self.balanced_at then self.tell("balanced", balanced_at) end
  self.balanced_at = balanced_at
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
  -- A new epoch frees this process's partitions, so first their state has to be safe.
  if not self.valid_until and self.verified ~= self.jetstream.link.interruptions then return TICK_MS end
  self.renewal_fault = self:renew()
  return (self.renewal_fault or not self.valid_until) and TICK_MS or LEASE_MS / RENEWALS_A_LEASE
end

---@private
---@return string? cause
function Member:verify_logs()
  local interruptions = self.jetstream.link.interruptions
  for number = 0, self.verified ~= interruptions and PARTITIONS - 1 or -1 do
    local cause = self.partitions[number] and self.partitions[number].log:try_verify(self.leases.jetstream)
    if cause then return cause end
  end
  self.verified = interruptions
end

---@private
---@return number
function Member:tick()
  local cause = self:verify_logs() or self.leases:refresh()
  self:check_lease()
  if cause or self.renewal_fault then
    self.outage:note(cause or self.renewal_fault --[[@as string]])
  else
    self.outage:finish()
  end
  local is_current = not cause and self.verified == self.jetstream.link.interruptions
  return is_current and self.valid_until and not self.is_over and self:balance() and SOON_MS or TICK_MS
end

---Processes of format 1 cannot read what this one would store, so it stands by until the last of them has gone.
---@private
---@return string? cause
function Member:try_outlast_format_1()
  local cause = self.leases:refresh()
  for _, id in ipairs(cause and {} or self.leases:living()) do
    if not self.leases.members[id].format then return "processes of an older version are still running in it" end
  end
  return cause
end

---@package
function Member:join()
  local jetstream = JetStream.new(settings.url, "the cluster", "drain", { outage = self.outage })
  local inboxes, state = settings.inboxes, settings.state
  streams.make(jetstream, { name = state.stream, subjects = { state.prefix .. ">" } })
  streams.make(jetstream, {
    name = inboxes.stream,
    subjects = { inboxes.prefix .. ">" },
    max_msgs_per_subject = MOST_BATCHES,
    discard = "new",
    discard_new_per_subject = true,
  })
  streams.make(jetstream, LeaseTable.CONFIG)
  jetstream:persist(function() return self:try_outlast_format_1() end)
  if not format_mark.is_current(jetstream) then return self.tell "upgrade" end
  self:take_part()
end

function Member:take_part()
  self.tell "joined"
  self.verified = self.jetstream.link.interruptions
  self:run_repeatedly(self.heartbeat)
  self:run_repeatedly(self.tick)
end

---All is committed by now, so one entry frees every partition.
---@package
function Member:leave()
  self.is_over = true
  -- A forced shutdown does not wait for servers that may be silent.
  local jetstream = JetStream.new(settings.url, "the cluster", "release", { is_routine = lifecycle.reached.release })
  if self.valid_until then
    pcall(self.leases.announce, self.leases, self.id, { life = self.epoch, lease = 0, format = FORMAT }, jetstream)
  end
end

---@param tell eddy.Tell
---@return eddy.ClusterMember
function Member.new(tell)
  local jetstream = JetStream.new(settings.url, "the cluster's state", "release", { is_own = true })
  local self = setmetatable({
    tell = tell,
    jetstream = jetstream,
    leases = LeaseTable.new(JetStream.new(settings.url, jetstream.name, "drain", { is_routine = true })),
    id = jetstream.link.id,
    epoch = 1,
    outage = require("eddy.runtime.outage").new("the cluster", { is_own = true, longest_pause_ms = 4 * TICK_MS }),
    verified = false,
    spaces = "",
    valid_until = false,
    partitions = {},
    balanced_at = false,
    known = "",
    is_over = false,
  }, Member)
  work(self.join, self, self.fail)
  lifecycle.on("close", function() work(self.leave, self) end)
  return self
end

return Member
