-- What every cell needs to know of each partition at this very moment. It is in shared memory, since news by mail
-- would come too late for a process that has been frozen.
local clock = require "eddy.runtime.clock"
local C = require("eddy.base.host").bind "net/partitions"

local board = { slots = C.partitions_board() }
assert(C.PARTITIONS_COUNT == require("eddy.store.state").PARTITIONS)

---Whether this process has the partition's lease.
---@param number integer
---@return boolean
function board.holds(number) return clock.real() < board.slots[number].valid_until_ms end

---Whether its actors take messages in this process.
---@param number integer
---@return boolean
function board.is_open(number) return board.slots[number].is_open and board.holds(number) end

return board
