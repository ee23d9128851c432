-- Where rules and actors keep what must outlive the process: one interface, whatever stands behind it.
--
--   holder (a loop's rules, a behaviour) ── space ──> PARTITIONS partitions ──> values by key, both strings
--
-- A partition is the unit of ownership: one process owns it at a time, and it moves as a whole. The backend says which
-- partitions are this process's by calling each holder's `take_up` and `drop`.
local errors = require "eddy.base.errors"
local hash = require "eddy.base.hash"

---One cell's handle on a partition. Several cells of the owner may have it open at once, each for keys of its own.
---
---All that one cell puts in a partition between two waits is committed together or not at all, and in the order put.
---Reads see every earlier `put` of the cell. Once a commit has failed, no later one of this handle succeeds.
---`get`, `list` and `close` wait, and are for fibers that only the end of the run cancels.
---@class eddy.StatePartition
---@field get fun(self: any, key: string): string?
---@field list fun(self: any, first?: string, last?: string): table<string, string> between those keys, and with them
---@field put fun(self: any, key: string, value?: string) nil removes the key; neither waits nor raises
---@field when_committed fun(self: any, callback: eddy.CommitCallback)
---@field close fun(self: any) commits what was put; the handle is then of no use

---Called, in order, once every earlier `put` is safe, or with the reason why it never will be.
---Must not wait or raise. A store that is down is waited for, so the error is a refusal, damage, or the end of the run.
---@alias eddy.CommitCallback fun(err?: eddy.Error)

---What keeps its state in a space. It lives on the main cell and reaches its other cells itself. Its methods wait.
---@class eddy.StateHolder
---@field space string
---@field take_up fun(self: any, numbers: integer[]) opens and loads those partitions, and goes on with their work
---@field drop fun(self: any, numbers: integer[]) commits what it still may, forgets their state and closes them

---Looks at one partition of a space, and tells whether it has found anything. `list` is as a partition's.
---@alias eddy.StateInspector fun(space: string, list: fun(first: string, last: string): table<string, string>): any

---@class eddy.StateBackend
---@field open fun(space: string, number: integer): eddy.StatePartition waits; raises if another process owns it
---@field spaces? fun(): table<string, true>
---@field survey fun(question: string, inspect: eddy.StateInspector)
---@field manage fun(holder: eddy.StateHolder) waits until the holder has its first share, and may move it later

local state = {
  ---Stored data depends on this and on `partition_of`, so neither may change.
  PARTITIONS = 64,
}

local PARTITIONS = state.PARTITIONS
---@param key string|number|boolean|ffi.cdata* as `field.check_key` gives it
---@return integer number from 0; the same in every process and every run
function state.partition_of(key) return hash.place_of(key, PARTITIONS) end

local backend

---Each cell calls this once, as it starts.
---@param module string names an `eddy.StateBackend`, which is loaded when it is first needed
function state.use(module) backend = module end

---@param space string
---@param number integer
---@return eddy.StatePartition
function state.open(space, number) return require(backend).open(space, number) end

---Call it once for a space, on the main cell.
---@param holder eddy.StateHolder
function state.manage(holder) require(backend).manage(holder) end

---Waits.
---@return table<string, true>? # the spaces that have any value; nil if the backend cannot tell
function state.spaces()
  local list = require(backend).spaces
  return list and list()
end

---Shows `inspect` all stored state, without becoming its owner. Waits. A backend for which that is slow does nothing if
---its last survey had the same question, and found nothing.
---@param question string
---@param inspect eddy.StateInspector
function state.survey(question, inspect) require(backend).survey(question, inspect) end

---@return integer[] numbers
function state.all_partitions()
  local numbers = {}
  for number = 0, PARTITIONS - 1 do
    numbers[number + 1] = number
  end
  return numbers
end

---For a backend to refuse an `open` or a commit with.
---@param message string
---@return eddy.Error
function state.refusal(message) return rawset(errors.bare("io", message), "not_owner", true) end

---Whether the partition is another process's. Nothing that rests on the commit may be acknowledged or answered then.
---@param err eddy.Error
---@return boolean
function state.is_refusal(err) return rawget(err, "not_owner") == true end

return state
