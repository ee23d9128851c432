-- Converts the state that format 1 kept for a rule. Each rule had a space of its own, with these rows in a partition:
--
--   "c"            { format, latest, sources }: its clock, and the sources that the records' numbers stand for
--   "l" a number   the log, in pieces. It has the events that were being sorted too
--   "m" a number   the marks of the events of one commit
local Journal = require "eddy.rule.durable.journal"
local codec = require "eddy.value.codec"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local message = require "eddy.value.message"
local state = require "eddy.store.state"
local C = require("eddy.base.host").bind "rule/journal"

local CHUNK, HEAD, BYTES = ffi.typeof "struct chunk_head", ffi.typeof "struct record_head", ffi.typeof "const char *"
local CHUNK_SIZE, HEAD_SIZE = ffi.sizeof(CHUNK), ffi.sizeof(HEAD)

local format_1 = {}

local function refuse() errors.raise("invalid", "the stored instances are corrupt or cut short") end

---@param ctype ffi.ctype*
---@param text string
---@param offset integer
---@return any # a copy of the struct there
local function struct_at(ctype, text, offset)
  local value = ctype()
  if offset + ffi.sizeof(value) > #text then refuse() end
  ffi.copy(value, ffi.cast(BYTES, text) + offset, ffi.sizeof(value))
  return value
end

---@param rows table<string, string> a partition's
---@return table<number, string> by_id the records that have not been removed
local function records_of(rows)
  local keys, found, offset = {}, {}, 0
  for key in pairs(rows) do
    if key:find "^l" then keys[#keys + 1] = key end
  end
  table.sort(keys)
  for place, key in ipairs(keys) do
    keys[place] = rows[key]
  end
  local log = table.concat(keys)
  while offset < #log do
    local chunk = struct_at(CHUNK, log, offset)
    local id, text = chunk.record, log:sub(offset + CHUNK_SIZE + 1, offset + CHUNK_SIZE + chunk.size)
    if #text < chunk.size then refuse() end
    offset, found[id] = offset + CHUNK_SIZE + #text, text ~= "" and (found[id] or {}) or nil
    if found[id] then table.insert(found[id], text) end
  end
  for id, pieces in pairs(found) do
    found[id] = table.concat(pieces)
  end
  return found
end

---@param record string
---@return any head
---@return string event packed
---@return any id
local function open(record)
  local head = struct_at(HEAD, record, 0)
  local event_end = HEAD_SIZE + head.event_size
  if #record < event_end + head.id_size then refuse() end
  local id = head.id_size > 0 and message.from_string(record:sub(event_end + 1, event_end + head.id_size)) or head.line
  return head, record:sub(HEAD_SIZE + 1, event_end), id
end

---@param rows table<string, string> a partition's
---@return any[] # the starting event of each instance, and each event that was being sorted or held
function format_1.events_of(rows)
  local events = {}
  for _, record in pairs(records_of(rows)) do
    local _, packed = open(record)
    events[#events + 1] = codec.native.unpack(ffi.cast(BYTES, packed), #packed)
  end
  return events
end

---@param id number
---@param record string
---@return string
local function chunk_of(id, record) return ffi.string(CHUNK(id, #record), CHUNK_SIZE) .. record end

---What is left of a rule's partitions once their instances have moved.
---@class eddy.FormerRule
---@field latest number
---@field sorted { time: number, rank: number, origin: integer, id: any, packed: string }[]
---@field keys table<eddy.StatePartition, string[]>

---Moves the partition's instances and held events in one commit. Its other rows stay until all of the partitions have
---been read, so a crash in between loses nothing, and only one partition is in memory at a time.
---@param former eddy.FormerRule
---@param partition eddy.StatePartition
---@param name string the rule's
---@param timeline eddy.Timeline
---@param checkpoint eddy.Checkpoint
local function move_instances(former, partition, name, timeline, checkpoint)
  local rows, keys, moved, kept = partition:list(), { "l" }, {}, {}
  if not rows.c then return end
  local stored = message.from_string(rows.c)
  if stored.format ~= 1 then errors.raise("invalid", "it has format %s; use a newer eddy", stored.format) end
  for number, record in pairs(records_of(rows)) do
    local head, packed, id = open(record)
    head.source = checkpoint.set.origins:add(stored.sources[math.floor((head.source - 1) / 64) + 1] or refuse())
    if head.kind == C.RECORD_SORTED then
      table.insert(former.sorted, { time = head.time, rank = number, origin = head.source, id = id, packed = packed })
      kept[#kept + 1] = chunk_of(number, record)
    else
      moved[#moved + 1] = chunk_of(number, ffi.string(head, HEAD_SIZE) .. record:sub(HEAD_SIZE + 1))
    end
  end
  for key, value in pairs(rows) do
    if key:find "^m" then timeline.seen:inherit(message.from_string(value)) end
    if key:find "^l" then partition:put(key, nil) end
    if not key:find "^l" then keys[#keys + 1] = key end
  end
  if kept[1] then partition:put("l", table.concat(kept)) end
  local chunks, new_rows = table.concat(moved), {}
  Journal.add_pieces(new_rows, C.journal_new_id(0), name, 0, ffi.cast(BYTES, chunks), #chunks)
  checkpoint:commit_now(new_rows)
  former.latest, former.keys[partition] = math.max(former.latest, stored.latest), keys
end

---@param timeline eddy.Timeline a new one
---@param checkpoint eddy.Checkpoint
function format_1.import(timeline, checkpoint)
  local set, spaces, sorted, latest, keys = checkpoint.set, state.spaces(), {}, -math.huge, {}
  for _, member in ipairs(timeline.members) do
    local space = ("%s of %s"):format(member.spec.what, set.port.what)
    local former = { latest = latest, sorted = {}, keys = keys }
    if not spaces or spaces[space] then
      Journal.list_logs(checkpoint.partition)
      for _, number in ipairs(set.partition and { set.partition } or state.all_partitions()) do
        move_instances(former, state.open(space, number), member.spec.name, timeline, checkpoint)
      end
    end
    -- Rules that share a timeline each had a copy of the same events.
    sorted, latest = #former.sorted > #sorted and former.sorted or sorted, former.latest
  end
  if not next(keys) then return end
  table.sort(sorted, function(one, other) return one.rank < other.rank end)
  if not timeline.stored_id then timeline.stage:restore_clock { latest = latest } end
  for _, event in ipairs(sorted) do
    timeline.stage:restore_event(event.time, event.origin, event.id, event.packed)
  end
  for partition, left in pairs(keys) do
    for _, key in ipairs(left) do
      partition:put(key, nil)
    end
  end
  checkpoint:commit_now({}, timeline)
end

return format_1
