-- Whether this process owns each partition right now. Every cell reads it from shared memory, because after the
-- process has been frozen, news by mail would come too late.
local clock = require "eddy.runtime.clock"
local C = require("eddy.base.host").bind "net/partitions"

local ownership, slots = {}, C.partitions_slots()
assert(C.PARTITIONS_COUNT == require("eddy.store.state").PARTITIONS)

---Whether this process has the partition's lease.
---@param number integer
---@return boolean
function ownership.holds(number) return clock.real() < slots[number].valid_until_ms end

---Whether the partition's actors take messages in this process.
---@param number integer
---@return boolean
function ownership.is_open(number) return slots[number].is_open and ownership.holds(number) end

---On the service cell.
---@param number integer
---@param valid_until_ms number as `clock.real`; 0 ends the lease
function ownership.set_lease(number, valid_until_ms) slots[number].valid_until_ms = valid_until_ms end

---On the main cell.
---@param number integer
---@param is_open boolean
function ownership.set_open(number, is_open) slots[number].is_open = is_open end

return ownership
