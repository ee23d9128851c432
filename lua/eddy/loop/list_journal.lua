-- Stores which events made up each list of a loop's `batch`, so that after a crash a list comes again with the same
-- members. Otherwise a durable actor could not tell its messages from new ones. Each member has a receipt of its own
-- (eddy.actor.durable.receipts), which goes when the event is settled.
local WriteBuffer = require "eddy.actor.durable.write_buffer"
local contract = require "eddy.stream.contract"
local declarations = require "eddy.runtime.declarations"
local events = require "eddy.actor.events"
local fiber = require "eddy.runtime.fiber"
local future = require "eddy.runtime.future"
local lifecycle = require "eddy.runtime.lifecycle"
local receipts = require "eddy.actor.durable.receipts"
local router = require "eddy.actor.router"
local store = require "eddy.store.state"

---@class eddy.Membership
---@field list string names the list
---@field size integer
---@field place integer

---@class eddy.ListJournal
---@field opened eddy.Future settles once the other methods may be called
---@field private buffer eddy.WriteBuffer|false false if the journal is another process's
local Journal = {}
Journal.__index = Journal

---By the loop's name or, where partitions move between processes, by the input.
---@type table<string|eddy.Input, eddy.ListJournal>
local journals = setmetatable({}, { __mode = "k" })
local generation, has_durable_actors = nil, false

---@return boolean
local function is_needed()
  if generation == declarations.generation and not declarations.immediate then return has_durable_actors end
  generation, has_durable_actors = declarations.generation, false
  for _, behaviour in pairs(declarations.all "behaviour") do
    has_durable_actors = has_durable_actors or behaviour.declared.durable == true
  end
  return has_durable_actors
end

---@package
---@param space string
---@param number integer
function Journal:open(space, number)
  local function on_failure(err)
    if not store.is_refusal(err) then lifecycle.abort(space .. " cannot be stored", err) end
  end
  local ok, err = pcall(function()
    local buffer = WriteBuffer.new(store.open(space, number), number, on_failure)
    receipts.load(buffer)
    self.buffer = buffer
  end)
  if not ok then on_failure(err) end
  future.succeed(self.opened)
end

---@param batch eddy.Batch
---@return eddy.ListJournal|false # false unless its events can come again and a durable actor could be told of them
function Journal.of(batch)
  local input = batch.input
  -- In a cluster, only the events of a partition come back to one process.
  if not (contract.is_durable(input) and is_needed()) or router.current and not input.partition then return false end
  local owner = input.partition and input or batch.loop
  if not journals[owner] then
    local self = setmetatable({ buffer = false }, Journal)
    self.opened = future.pending()
    fiber.spawn_internal(function() self:open(('lists of loop "%s"'):format(batch.loop), input.partition or 0) end)
    journals[owner] = self
    require("eddy.runtime.scope").on_end(function() journals[owner] = nil end)
  end
  return journals[owner]
end

---@param member eddy.GatheredEvent
---@return eddy.EventTag
local function tag_of(member)
  local batch = member.slice.batch
  member.tag = member.tag
    or {
      stream = events.stream_name(batch.loop, batch.input.name, batch.series),
      position = batch.events[member.slice.first].position,
      id = "list",
    }
  return member.tag
end

---@param member eddy.GatheredEvent
---@return eddy.Membership? membership of the list that the event was in, if that has no outcome yet
---@return boolean? has_succeeded its list's results are stored
function Journal:find(member)
  local receipt = self.buffer and receipts.find(tag_of(member), self.buffer)
  if receipt and not receipt.has_failed then return receipt.message or nil, receipt.answer == true end
end

---@param members eddy.Gathering
---@param callback fun(err?: eddy.Error) is called once the list may run
function Journal:record(members, callback)
  if not self.buffer then return callback() end
  local first = tag_of(members[1])
  local list = ("%s %.17g %d"):format(first.stream, first.position, #members)
  for place, member in ipairs(members) do
    local membership = { list = list, size = #members, place = place }
    receipts.store(tag_of(member), { message = membership, has_failed = false, row = false }, self.buffer)
  end
  self.buffer:when_committed(callback)
end

---Members are acknowledged one by one, so a crash may bring back only some. Those then need no other to be settled.
---@param members eddy.Gathering
---@param err eddy.Error|false
function Journal:record_outcome(members, err)
  if not self.buffer or err and lifecycle.caused(err) then return end
  for _, member in ipairs(members) do
    local outcome = { message = false, answer = true, has_failed = err and true, row = false }
    receipts.store(tag_of(member), outcome, self.buffer)
  end
end

return Journal
