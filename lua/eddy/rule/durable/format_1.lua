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
-- Each process numbered its records from 1, and never came near this.
local IDS_A_PARTITION = 2 ^ 44

local format_1 = {}

---@return any
local function refuse() return errors.raise("invalid", "the stored instances are corrupt or cut short") end

---@param ctype ffi.ctype*
---@param text string
---@param offset integer
---@return any # a copy of the struct there
local function struct_at(ctype, text, offset)
  local value = ctype()
  if offset + ffi.sizeof(value) > #text then refuse() end
  ffi.copy(value, ffi.cast(BYTES, text) + offset, ffi.sizeof(value) --[[@as integer]])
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

---@param header table a partition's row "c"
---@param head any a record's
---@return table
local function source_of(header, head) return header.sources[math.floor((head.source - 1) / 64) + 1] or refuse() end

---@param id number
---@param record string
---@return string
local function chunk_of(id, record) return ffi.string(CHUNK(id, #record), CHUNK_SIZE) .. record end

---@param rows table<string, string> a partition's
---@return table<string, table<number, true>> # the marks of the events that the rule has taken in, by source
function format_1.marks_of(rows)
  local found = {}
  for key, value in pairs(rows) do
    for source, runs in pairs(key:find "^m" and message.from_string(value) or {}) do
      found[source] = found[source] or {}
      for at = 1, #runs, 2 do
        for mark = runs[at], runs[at] + runs[at + 1] - 1 do
          found[source][mark] = true
        end
      end
    end
  end
  return found
end

---@param header table a partition's row "c", which gains the source if it lacks it
---@param source table
---@return integer # the source's number in that partition's records
local function number_in(header, source)
  local place = 1
  while header.sources[place] and header.sources[place].name ~= source.name do
    place = place + 1
  end
  header.sources[place] = source
  return (place - 1) * 64 + 1
end

---The changes that bring each record to the partition of its event, still in format 1. Once all the copies are
---committed, the removals may be. After a crash in between, the same copies are made again, over the first.
---@param rows_of table<integer, table<string, string>> by partition
---@param partition_of fun(event: any): integer?
---@return table<integer, table<string, string>> copies rows by partition
---@return table<integer, table<string, string>> removals
function format_1.regroup(rows_of, partition_of)
  local headers, copies, removals = {}, {}, {}
  for number, rows in pairs(rows_of) do
    headers[number] = rows.c and message.from_string(rows.c)
  end
  for from, rows in pairs(rows_of) do
    local moved, removed, own = {}, {}, headers[from]
    for id, record in pairs(records_of(rows)) do
      local head, packed = open(record)
      local to = partition_of(codec.native.unpack(ffi.cast(BYTES, packed), #packed)) or from
      if to ~= from then
        headers[to] = headers[to] or { format = 1, latest = own.latest, sources = {} }
        -- The earlier clock fires no deadline too soon, and makes no waiting event late.
        headers[to].latest, moved[to] = math.min(headers[to].latest, own.latest), moved[to] or {}
        head.source = number_in(headers[to], source_of(own, head))
        local copy = ffi.string(head, HEAD_SIZE) .. record:sub(HEAD_SIZE + 1)
        table.insert(moved[to], chunk_of(id + (from + 1) * IDS_A_PARTITION, copy))
        removed[#removed + 1] = chunk_of(id, "")
      end
    end
    for to, chunks in pairs(moved) do
      copies[to] = copies[to] or {}
      copies[to].c, copies[to]["lfrom" .. from] = message.to_string(headers[to]), table.concat(chunks)
    end
    removals[from] = removed[1] and { lremoved = table.concat(removed) }
  end
  return copies, removals
end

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
    head.source = checkpoint.set.origins:add(source_of(stored, head))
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
  Journal.add_pieces(new_rows, C.journal_new_id(0), { name = name }, 0, ffi.cast(BYTES, chunks), #chunks)
  checkpoint:commit_now(new_rows)
  former.latest, former.keys[partition] = math.max(former.latest, stored.latest), keys
end

---Waits.
---@param list fun(first: string, last: string): table<string, string> reads a partition of a rule's space
---@return boolean
function format_1.has_instances(list) return next(records_of(list("l", "l\255"))) ~= nil end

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
        move_instances(former, state.open(space, number --[[@as integer]]), member.spec.name, timeline, checkpoint)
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
