-- Stores which events made up each list of a loop's `batch`, so that after a crash a list comes again with the same
-- members. Otherwise neither a durable actor nor a reader's rule could tell a repeat. Each member has a receipt of its
-- own (eddy.actor.durable.receipts), which goes when the event is settled. The receipt holds a copy of the event, so
-- the list can run whole even if the source does not deliver every member again.
local WriteBuffer = require "eddy.actor.durable.write_buffer"
local contract = require "eddy.stream.contract"
local declarations = require "eddy.runtime.declarations"
local events = require "eddy.actor.events"
local fiber = require "eddy.runtime.fiber"
local future = require "eddy.runtime.future"
local lifecycle = require "eddy.runtime.lifecycle"
local mail = require "eddy.runtime.mail"
local message = require "eddy.value.message"
local receipts = require "eddy.actor.durable.receipts"
local router = require "eddy.actor.router"
local store = require "eddy.store.state"

---What tells an event from all others.
---@class eddy.EventIdentity
---@field input string
---@field series? string
---@field position number

---@class eddy.Membership
---@field list string names the list
---@field size integer
---@field place integer
---@field event string|false packed; false if `map` gave a value that cannot be stored
---@field first eddy.EventIdentity the first member's, under which the list's messages to actors are known
---@field all? eddy.EventIdentity[] every member's, in the first one's receipt only

---@class eddy.ListJournal
---@field opened eddy.Future settles once the other methods may be called
---@field private buffer eddy.WriteBuffer|false false if the journal is another process's
---@field running table<string, true> the lists that `restore` has given, until they have an outcome
local Journal = {}
Journal.__index = Journal

---By the loop's name or, where partitions move between processes, by the input.
---@type table<string|eddy.Input, eddy.ListJournal>
local journals = setmetatable({}, { __mode = "k" })
local generation, has_durable_actors = nil, false

---@param plan eddy.Plan
---@return boolean # whether a list could change durable state: an actor's, or that of a loop which reads the results
function Journal.is_needed(plan)
  if plan.tap and plan:feeds_operator() then return true end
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
---@param plan eddy.Plan
---@return eddy.ListJournal|false # false unless its events can come again and could change durable state
function Journal.of(batch, plan)
  local input = batch.input
  -- In a cluster, only the events of a partition come back to one process.
  if not (contract.is_durable(input) and Journal.is_needed(plan)) or router.current and not input.partition then
    return false
  end
  local owner = input.partition and input or batch.loop --[[@as string]]
  if not journals[owner] then
    local self = setmetatable({ buffer = false, running = {} }, Journal)
    self.opened = future.pending()
    fiber.spawn_internal(function() self:open(('lists of loop "%s"'):format(batch.loop), input.partition or 0) end)
    journals[owner] = self
    require("eddy.runtime.scope").on_end(function() journals[owner] = nil end)
  end
  return journals[owner]
end

---@param member eddy.GatheredEvent
---@return eddy.EventIdentity
local function identity_of(member)
  local batch = member.slice.batch
  return { input = batch.input.name, series = batch.series, position = batch.events[member.slice.first].position }
end

---@param member eddy.GatheredEvent
---@param identity? eddy.EventIdentity that of another event of the member's loop, to get that event's tag
---@return eddy.EventTag
local function tag_of(member, identity)
  identity = identity or identity_of(member)
  local stream = events.stream_name(member.slice.batch.loop, identity.input, identity.series)
  return { stream = stream, position = identity.position, id = "list", is_tell = false }
end

---@param member eddy.GatheredEvent
---@return eddy.Membership? membership of the list that the event was in, if that has no outcome yet
---@return true|eddy.Error|nil outcome of that list: true if its results are stored, or why it failed
function Journal:find(member)
  local receipt = self.buffer and receipts.find(tag_of(member), self.buffer)
  if receipt then return receipt.message or nil, receipt.answer or nil end
end

---@param members eddy.Gathering
---@param callback fun(err?: eddy.Error) is called once the list may run
function Journal:record(members, callback)
  if not self.buffer then return callback() end
  local all = {}
  members.tags = {}
  for place, member in ipairs(members) do
    all[place] = identity_of(member)
    members.tags[place] = tag_of(member, all[place])
  end
  local list = ("%s %.17g %d"):format(members.tags[1].stream, all[1].position, #members)
  for place, member in ipairs(members) do
    local is_packed, packed = pcall(message.to_string, member.event)
    local membership = { list = list, size = #members, place = place, event = is_packed and packed, first = all[1] }
    membership.all = place == 1 and all or nil
    receipts.store(members.tags[place], { message = membership, has_failed = false, row = false }, self.buffer)
  end
  self.buffer:when_committed(callback)
end

---@param member eddy.GatheredEvent one that has come back
---@param by_place table<integer, eddy.GatheredEvent> all that have
---@return { first: eddy.Membership, tags: eddy.EventTag[], events: any[] }? # nil if a missing member was settled
---without the list, or its event could not be stored
function Journal:read_list(member, by_place)
  local function find(tag)
    local receipt = receipts.find(tag, self.buffer --[[@as eddy.WriteBuffer]])
    return receipt and receipt.message
  end
  local own = find(tag_of(member))
  local first = own and find(tag_of(member, own.first))
  if not (first and first.list == own.list) then return nil end
  local tags, list_events = {}, {}
  for place, identity in ipairs(first.all) do
    tags[place] = tag_of(member, identity)
    local membership = find(tags[place])
    if by_place[place] then
      list_events[place] = by_place[place].event
    elseif membership and membership.event then
      list_events[place] = message.from_string(membership.event)
    else
      return nil
    end
  end
  return { first = first, tags = tags, events = list_events }
end

---Gives the members that have come back what they need to run as the whole list.
---@param members eddy.Gathering
---@param by_place table<integer, eddy.GatheredEvent> the same members
---@return boolean is_whole
function Journal:restore(members, by_place)
  local whole = self:read_list(members[1], by_place)
  if not whole then return false end
  members.tags, members.events = whole.tags, whole.events
  members.identity, members.list = whole.first.first, whole.first.list
  self.running[members.list] = true
  return true
end

---Members are acknowledged one by one, so a crash may bring back only some. So none is acknowledged until the list's
---outcome is stored, with which those that come back are settled without the others.
---@param members eddy.Gathering
---@return fun(err: eddy.Error|false)|false record_outcome call it once
function Journal:await_outcome(members)
  local buffer, recorded = self.buffer, future.pending()
  if not buffer then return false end
  for _, member in ipairs(members) do
    member.slice:settle_after(recorded)
  end
  return function(err)
    if members.list then self.running[members.list] = nil end
    if err and lifecycle.caused(err) then
      future.succeed(recorded, err)
      return
    end
    local outcome = err and mail.portable(err) or true
    for _, tag in ipairs(members.tags) do
      receipts.store(tag, { message = false, answer = outcome, has_failed = outcome ~= true, row = false }, buffer)
    end
    buffer:when_committed(function(store_error) future.succeed(recorded, store_error) end)
  end
end

return Journal
