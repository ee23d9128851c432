-- The app's key-value bucket, as this process last read it.
--
--   member.ID      { life, lease, spaces, format }   renewed all the time; `life` is the member's epoch
--   partition.N    { id, life } or {}                a partition's lease, which lasts as long as that epoch
--
-- No two clocks are compared: a member is dead once its entry has stood for its whole lease by the reader's own.
local clock = require "eddy.runtime.clock"
local json = require "eddy.json"
local settings = require "eddy.cluster.settings"

local STREAM, PREFIX = settings.leases.stream, settings.leases.prefix

---@class eddy.MemberEntry
---@field life integer
---@field lease number 0 once it has left
---@field spaces string
---@field format? integer of what it stores; 1 if it is missing
---@field seen_at number
---@field time number the server's, when it was written
---@field revision integer

---@class eddy.PartitionEntry
---@field id? string
---@field life? integer
---@field revision integer
---@field variant? integer for `JetStream.swap`

---@class eddy.LeaseTable
---@field members table<string, eddy.MemberEntry>
---@field partitions table<integer, eddy.PartitionEntry>
---@field jetstream eddy.JetStream
---@field private sequence integer
---@field private interruptions integer the link's, when it last began to read from the start
---@field private as_of number it has every entry that was written before then
local LeaseTable = {}
LeaseTable.__index = LeaseTable

---The form that NATS's clients give a bucket.
LeaseTable.CONFIG = {
  name = STREAM,
  subjects = { PREFIX .. ">" },
  max_msgs_per_subject = 1,
  discard = "new",
  allow_rollup_hdrs = true,
  deny_delete = true,
}

---@param jetstream eddy.JetStream
---@return eddy.LeaseTable
function LeaseTable.new(jetstream)
  local self = { jetstream = jetstream, members = {}, partitions = {}, sequence = 0, interruptions = 0, as_of = 0 }
  return setmetatable(self, LeaseTable)
end

---@private
---@param message eddy.StoredMessage
function LeaseTable:note(message)
  local kind, name = message.subject:sub(#PREFIX + 1):match "^(%l+)%.(.*)$"
  -- An entry that someone has deleted has no body.
  local entry = message.body == "" and { life = math.huge, lease = 0 } or json.decode(message.body)
  entry.seen_at, entry.revision, entry.time, self.sequence =
    clock.real(), message.sequence, message.time, message.sequence
  local known = self.members[name]
  local is_news = not known or entry.time > known.time or entry.revision > known.revision
  if kind == "member" and is_news then self.members[name] = entry end
  if kind == "partition" then self.partitions[tonumber(name)] = entry end
end

---A server that has crashed may give its sequences out again, so after an interruption the bucket is read from its
---start. No member could renew its lease meanwhile, so each gets a whole one again.
---@private
function LeaseTable:start_again()
  self.interruptions, self.sequence, self.partitions = self.jetstream.link.interruptions, 0, {}
  for id, member in pairs(self.members) do
    if self:is_alive(id) then member.seen_at = clock.real() end
  end
end

---One try.
---@return string? cause
function LeaseTable:refresh()
  local began_at, window, link = clock.real(), 2, self.jetstream.link
  if self.interruptions ~= link.interruptions then self:start_again() end
  repeat
    local cause, messages, is_all = self.jetstream:try_read(STREAM, PREFIX .. ">", self.sequence, window)
    if cause then return cause end
    for _, message in ipairs(messages) do
      self:note(message)
    end
    window = math.min(4 * window, 128)
  until is_all
  if self.interruptions ~= link.interruptions then return self:refresh() end
  self.as_of = began_at
end

---@param id? string
---@return boolean
function LeaseTable:is_alive(id)
  local member = self.members[id]
  return member ~= nil and member.lease > 0 and self.as_of < member.seen_at + member.lease
end

---@return string[] ids sorted
function LeaseTable:living()
  local ids = {}
  for id in pairs(self.members) do
    if self:is_alive(id) then ids[#ids + 1] = id end
  end
  table.sort(ids)
  return ids
end

---@param number integer
---@return string? id
---@return integer? epoch
function LeaseTable:owner(number)
  local entry = self.partitions[number]
  if entry and self:is_alive(entry.id) and self.members[entry.id].life <= entry.life then
    return entry.id, entry.life
  end
end

---One try, which succeeds only if the entry is as it was last read. The next `refresh` tells.
---@param changes table<integer, table> by partition
function LeaseTable:propose(changes)
  local requests = {}
  for number, entry in pairs(changes) do
    local known = self.partitions[number] or { revision = 0 }
    self.partitions[number], known.variant = known, (known.variant or -1) + 1
    requests[#requests + 1] =
      self.jetstream.swap(PREFIX .. "partition." .. number, known.revision, json.encode(entry), known.variant)
  end
  self.jetstream:exchange(requests)
end

---One try.
---@param id string
---@param entry table
---@param jetstream? eddy.JetStream default: its own
---@return string? cause
function LeaseTable:announce(id, entry, jetstream)
  local known, request = self.sequence, { subject = PREFIX .. "member." .. id, body = json.encode(entry) }
  local cause, answer = (jetstream or self.jetstream):try(request)
  if not cause and answer.seq <= known then self.jetstream.link:note_interruption() end
  return cause
end

---Forgets the members that have been dead for long enough that everyone has seen it.
---@param should_purge boolean and removes their entries
function LeaseTable:sweep(should_purge)
  for id, member in pairs(self.members) do
    if self.as_of > member.seen_at + member.lease + 2 * settings.lease_ms then
      self.members[id] = nil
      if should_purge then self.jetstream:purge(STREAM, PREFIX .. "member." .. id, member.revision + 1) end
    end
  end
end

return LeaseTable
