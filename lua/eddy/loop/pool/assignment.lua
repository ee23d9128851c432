-- An assignment is some events of one batch that another cell is to run. This file is the sender's side of that.
--
--   Assignment:send ──> eddy.loop.pool.worker ──reports, a slice at a time──> the assignment's owner
--
-- The batch is shared, not copied: the worker reads it in place.
local Keepalive = require "eddy.runtime.keepalive"
local Slice = require "eddy.loop.slice"
local Slots = require "eddy.base.slots"
local declarations = require "eddy.runtime.declarations"
local ffi = require "ffi"
local mail = require "eddy.runtime.mail"
local message = require "eddy.value.message"

local WORKER = "eddy.loop.pool.worker"

---Is told how an assignment goes. None of its methods waits, and all but the first three are optional.
---@class eddy.AssignmentOwner
---@field on_slice fun(self: any, assignment: eddy.Assignment, slice: eddy.Slice, took_ms: number, there: integer)
---@field on_end fun(self: any, assignment: eddy.Assignment) nothing more will be reported
---@field on_held fun(self: any, assignment: eddy.Assignment, index: integer) an event now waits only for actors
---@field on_note? fun(self: any, assignment: eddy.Assignment, index: integer, progress: eddy.Progress)
---@field on_retry? fun(self: any, assignment: eddy.Assignment, index: integer, attempt: integer, err: eddy.Error)
---@field on_blocked? fun(self: any, sign: 1|-1) an event has begun, or ceased, to wait for its key

---What the worker needs besides the events. It crosses with `buffer:encode`.
---@class eddy.AssignmentTerms
---@field heading string from `Assignment.heading`
---@field permits? number the address of the `struct permits` that limit the loop's scripts
---@field wants_values? boolean what a script succeeds with is reported too
---@field reports_start? boolean the note that an event is "taken" is reported too
---@field notes_ends? boolean as a plan's
---@field isolates? boolean each event is reported by itself
---@field handle number the address of a `struct batch`, with a reference that the worker releases
---@field first integer
---@field count integer
---@field picked? number the address of `count` numbers that, added to `first`, are the indexes of the events
---@field sizes? number with `picked`: the address at which the worker writes the size of each event's results
---@field facts eddy.BatchFacts
---@field input table the members of `eddy.Input` that are data, and `keys` if the main cell has worked them out

---@class eddy.Assignment
---@field owner eddy.AssignmentOwner
---@field cell integer
---@field lane integer
---@field plan? eddy.Plan
---@field batch? eddy.Batch
---@field pending integer how many more events, and notes that one has ended, will be reported
---@field index_of fun(there: integer): integer the index in `batch` of what the worker knows by that one
---@field number? number
---@field attempt_number? integer in place of the batch's
---@field awaits_end? boolean the worker also reports when its one event's script has ended
---@field [string] any the owner's own
local Assignment = {}
Assignment.__index = Assignment

---What a worker reports.
Assignment.SLICE, Assignment.NOTE, Assignment.RETRY, Assignment.BLOCKED, Assignment.HELD = 1, 2, 3, 4, 5

local under_way, under_way_count, keepalive = Slots.new(), 0, Keepalive.new "work"
local body = require("string.buffer").new()
local NO_BATCH = { attempt = 1 }

---Names scripts so that any cell finds them among its declarations.
---@param kind "loop"|"script"
---@param name string
---@param index integer a place in a loop's list; 0 for the whole list, with the loop's retries
---@return string
function Assignment.heading(kind, name, index) return ("%d %s %d %s"):format(declarations.generation, kind, index, name) end

---@param pointer ffi.cdata*
---@return number
function Assignment.address_of(pointer)
  return tonumber(ffi.cast("uintptr_t", pointer)) --[[@as number]]
end

---@param self eddy.Assignment with `owner`, `cell` and `index_of`
---@param terms eddy.AssignmentTerms without `facts` if it has a `batch`
function Assignment.send(self, terms)
  local batch, input = self.batch, terms.input or {}
  if batch then
    input.name, input.settles, input.defaults = batch.input.name, batch.input.settles, input.defaults or batch.defaults
    local facts = batch:facts_for_view(terms.picked and 0 or terms.first, terms.count, self.index_of)
    facts.attempt, facts.runs_alone = self.attempt_number or facts.attempt, self.awaits_end or facts.runs_alone
    terms.facts = facts
  end
  terms.input, self.pending = input, terms.count + (terms.facts.runs_alone and 1 or 0)
  self.number, under_way_count = under_way:add(setmetatable(self, Assignment)), under_way_count + 1
  keepalive:set(true)
  body:reset():encode(terms)
  mail.post(self.cell, WORKER, mail.draft():encode(terms.permits or 0):encode(#body):put(body):encode(self.number))
end

---Its scripts raise the error, and its events that have not begun fail with it.
---@param err eddy.Error
function Assignment:cancel(err)
  local letter = mail.draft():encode(self.number)
  message.pack(letter, mail.portable(err))
  mail.post(self.cell, WORKER .. "#cancel", letter)
end

---@param self eddy.Assignment
---@param there integer
---@param letter string.buffer
local function read_slice(self, there, letter)
  local first = self.index_of(there)
  local slice = Slice.new(self.plan, self.batch or NO_BATCH, first, letter:decode() --[[@as integer]])
  local took_ms, size = letter:decode(), letter:decode() ---@type any, any
  if size > 0 then
    slice.result_count = letter:decode() --[[@as integer]]
    slice.ends = letter:decode() --[[@as integer[] ]]
    for place = 1, slice.ends and #slice.ends or 0, 2 do
      slice.ends[place] = self.index_of(slice.ends[place])
    end
    slice:own_lines():putcdata((letter:ref()), size)
    letter:skip(size)
  end
  if letter:decode() then
    slice.attempt, slice.delay_ms = letter:decode(), letter:decode() ---@diagnostic disable-line: assign-type-mismatch
    slice:fail(first, message.unpack(letter))
  end
  slice.is_passed_over = letter:decode() --[[@as boolean]]
  if letter:decode() then slice.value = message.unpack(letter) end
  self.pending = self.pending - slice.count
  self.owner:on_slice(self, slice, took_ms, there)
end

mail.read("eddy.loop.pool.assignment", function(letter)
  local self, kind, index = under_way:get(letter:decode()), letter:decode(), letter:decode() ---@type any, any, any
  local owner = self.owner
  if kind == Assignment.SLICE then
    read_slice(self, index, letter)
  elseif kind == Assignment.NOTE then
    local progress = letter:decode()
    if progress == "ended" then self.pending = self.pending - 1 end
    if owner.on_note then owner:on_note(self, self.index_of(index), progress) end
  elseif kind == Assignment.RETRY then
    owner:on_retry(self, self.index_of(index), letter:decode(), message.unpack(letter))
  elseif kind == Assignment.HELD then
    owner:on_held(self, self.index_of(index))
  else
    owner:on_blocked(letter:decode())
  end
  if self.pending > 0 then return end
  under_way:remove(self.number)
  under_way_count = under_way_count - 1
  keepalive:set(under_way_count > 0)
  owner:on_end(self)
end)

return Assignment
