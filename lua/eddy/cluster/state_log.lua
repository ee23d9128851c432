-- The state of one partition, on the service cell: all of it in memory, and as a log on one subject in JetStream.
--
--   record = "S"napshot or "C"hanges or "+" (continued), "." if last or "+", the writer, " ", the sequence of the
--            record before it, "\n", bytes; all with a checksum (eddy.cluster.checksum)
--   bytes  = space, key, value or false, ...
--
-- A record of format 1 begins with "1", and has neither the sequence nor the checksum.
--
-- A record is stored only if it follows the last one that its writer knows. So once a new owner has added its first,
-- every write of the former one is refused. A commit counts only if its last record is there. If a crash of NATS takes
-- the end of the log, the owner writes the state again from memory.
local GroupCommit = require "eddy.runtime.group_commit"
local JetStream = require "eddy.connectors.nats.jetstream"
local checksum = require "eddy.cluster.checksum"
local errors = require "eddy.base.errors"
local new_buffer = require("string.buffer").new
local settings = require "eddy.cluster.settings"
local store = require "eddy.store.state"

local STREAM, HEAD_BYTES = settings.state.stream, 64 + checksum.BYTES
-- A log is replaced by a snapshot once it has grown by the size of the state; a record counts for at least this much,
-- since the next owner needs a round trip for each.
local RECORD_COST, LEAST_GROWTH = 4096, 1024 * 1024

---@class eddy.StateLog
---@field writer string differs each time that a process acquires the partition
---@field spaces table<string, table<string, string>>
---@field failure eddy.Error|false
---@field private jetstream eddy.JetStream
---@field private number integer
---@field private subject string
---@field private is_valid fun(): boolean
---@field private on_refused fun()
---@field private sequence integer of the last record
---@field private parts? { is_snapshot: boolean, [integer]: string } of a commit that is partly read
---@field private damage? eddy.Error in what has been read since the last snapshot
---@field private loaded { sequence: integer, time: number } the last record of earlier owners
---@field private interruptions? integer the link's, when that record was last known to be there
---@field private is_claimed? boolean
---@field private is_doubtful? boolean the next round is to look whether the log has lost its end
---@field private is_repairing? boolean `sequence` has been put back, and the state is not yet stored again
---@field private size integer of the keys and values
---@field private growth integer since the last snapshot
---@field private changes string.buffer
---@field private callbacks eddy.CommitCallback[]
---@field private commits eddy.GroupCommit
local StateLog = {}
StateLog.__index = StateLog

---Those that this process has claimed, by partition.
---@type table<integer, eddy.StateLog>
StateLog.claimed = {}

---@param number integer
---@return eddy.Error
function StateLog.refusal(number) return store.refusal(("partition %d is no longer this process's"):format(number)) end

---@param jetstream eddy.JetStream
---@param number integer
---@param is_valid fun(): boolean whether its lease holds
---@param on_refused fun()
---@return eddy.StateLog
function StateLog.new(jetstream, number, is_valid, on_refused)
  local self = setmetatable({
    jetstream = jetstream,
    number = number,
    subject = settings.state.prefix .. number,
    writer = jetstream.link:unique(),
    is_valid = is_valid,
    on_refused = on_refused,
    spaces = {},
    sequence = 0,
    loaded = { sequence = 0, time = 0 },
    size = 0,
    growth = 0,
    changes = new_buffer(),
    callbacks = {},
    failure = false,
  }, StateLog)
  self.commits = GroupCommit.new(self.commit_round, self)
  return self
end

---@private
---@param bytes string
function StateLog:apply(bytes)
  local changes = new_buffer():set(bytes)
  while #changes > 0 do
    local space, key, value = changes:decode(), changes:decode(), changes:decode()
    local values = self.spaces[space] or {}
    local old = values[key]
    self.size = self.size + (value and #key + #value or 0) - (old and #key + #old or 0)
    self.spaces[space], values[key] = values, value or nil
  end
end

---@param message eddy.StoredMessage
---@return { kind: string, is_last: boolean, writer: string, after?: integer, bytes: string }? # nil if it is damaged
local function parse(message)
  local kind, ending, writer, bytes = message.body:match "^1([SC+])([.+])([^\n ]*)\n(.*)"
  local after
  if not kind then
    kind, ending, writer, after, bytes = (checksum.open(message) or ""):match "^([SC+])([.+])(%S*) (%d+)\n(.*)"
  end
  return kind and { kind = kind, is_last = ending == ".", writer = writer, after = tonumber(after), bytes = bytes }
end

---@private
---@param message eddy.StoredMessage the next in the log
function StateLog:load(message)
  local record = parse(message)
  if not record or record.after and record.after ~= self.sequence then
    self.parts = nil
    self.damage = self.damage or checksum.damage(STREAM, message, record and "follows one that is missing")
  end
  self.sequence, self.growth = message.sequence, self.growth + math.max(#message.body, RECORD_COST)
  self.loaded = { sequence = message.sequence, time = message.time }
  if not record then return end
  if record.kind ~= "+" then self.parts = { is_snapshot = record.kind == "S" } end
  local parts = self.parts
  if parts then parts[#parts + 1] = record.bytes end
  if not parts or not record.is_last then return end
  -- What comes before a snapshot is removed, and may have gaps.
  if parts.is_snapshot then
    self.spaces, self.size, self.growth, self.damage = {}, 0, 0, nil
  end
  self:apply(table.concat(parts))
  self.parts = nil
end

---One try at reading on to the end of the log. Raises if it is damaged. After an interruption it first reads the
---last record again, and starts afresh if that is gone.
---@private
---@return string? cause
function StateLog:catch_up()
  while self.is_valid() do
    local interruptions = self.jetstream.link.interruptions
    local is_doubtful = self.sequence > 0 and interruptions ~= self.interruptions
    local cause, messages = self.jetstream:try_read(STREAM, self.subject, self.sequence - (is_doubtful and 1 or 0), 1)
    local message = messages[1]
    if cause then return cause end
    self.interruptions = interruptions
    if is_doubtful and not (message and message.sequence == self.sequence and message.time == self.loaded.time) then
      self.spaces, self.size, self.growth, self.sequence, self.parts, self.damage = {}, 0, 0, 0, nil, nil
    elseif not is_doubtful and interruptions == self.jetstream.link.interruptions then
      if not message then return self.damage and error(self.damage) end
      self:load(message)
    end
  end
end

---@private
---@param record string
---@param is_repair? boolean it restores what this owner had stored, and so needs no lease
---@return boolean was_stored false if the log no longer ends where this owner knows it to
function StateLog:append(record, is_repair)
  local variant = 0
  return self.jetstream:persist(function()
    if not is_repair and not self.is_valid() then error(StateLog.refusal(self.number)) end
    local request = JetStream.swap(self.subject, self.sequence, record, variant)
    local cause, answer = self.jetstream:try(request, { [JetStream.CODES.WRONG_SEQUENCE] = true })
    if cause then return cause end
    if answer.error or answer.duplicate then
      -- The next record may be a try of this very one whose answer was lost.
      local fault, found = self.jetstream:try_read(STREAM, self.subject, self.sequence, 1)
      variant = variant + ((fault or found[1]) and 0 or 1)
      if fault or not found[1] and not answer.error then return fault or "JetStream has not confirmed a write" end
      if not found[1] or found[1].body ~= record then return nil, false end
      answer.seq = found[1].sequence
    end
    self.sequence = answer.seq
    return nil, true
  end)
end

---@private
---@param kind "S"|"C"
---@param bytes string.buffer is emptied
---@param is_repair? boolean
---@return integer? # the sequence of its first record; nil if `append` has failed
function StateLog:write(kind, bytes, is_repair)
  local first
  repeat
    local part = bytes:get(self.jetstream.link.most_bytes - HEAD_BYTES)
    local head = ("%s%s%s %d\n"):format(first and "+" or kind, #bytes > 0 and "+" or ".", self.writer, self.sequence)
    if not self:append(checksum.seal(head .. part), is_repair) then return nil end
    first, self.growth = first or self.sequence, self.growth + math.max(#part, RECORD_COST)
  until #bytes == 0
  return first
end

---@param space string
---@param first? string the least key wanted
---@param last? string the greatest
---@return table<string, string>
function StateLog:list(space, first, last)
  local values, found = self.spaces[space] or {}, {}
  if first and first == last then return { [first] = values[first] } end
  for key, value in pairs(values) do
    if key >= (first or key) and key <= (last or key) then found[key] = value end
  end
  return found
end

---Loads what can be read of the state, and leaves its owner be. That is who reports any damage.
function StateLog:read()
  local ok, err = pcall(self.jetstream.persist, self.jetstream, function() return self:catch_up() end)
  if not ok and err ~= self.damage then error(err) end
end

---Loads the state, and shuts the former owner out. Raises a refusal if the lease ends first.
function StateLog:claim()
  self.jetstream:persist(function()
    local cause = self:catch_up()
    if cause or self:write("C", new_buffer()) then return cause end
    return ("another process still writes partition %d"):format(self.number)
  end)
  self.is_claimed = true
  if not self.failure then StateLog.claimed[self.number] = self end
end

function StateLog:revoke()
  self.failure = self.failure or StateLog.refusal(self.number)
  if StateLog.claimed[self.number] == self then StateLog.claimed[self.number] = nil end
end

---@private
---@param is_repair? boolean
---@return boolean was_stored
function StateLog:write_snapshot(is_repair)
  local bytes = new_buffer()
  for space, values in pairs(self.spaces) do
    for key, value in pairs(values) do
      bytes:encode(space):encode(key):encode(value)
    end
  end
  local first = self:write("S", bytes, is_repair)
  if not first then return false end
  self.growth = 0
  self.jetstream:purge(STREAM, self.subject, first)
  return true
end

---One try.
---@private
---@param jetstream eddy.JetStream
---@return string? cause
---@return integer? sequence where the log ends, if that is earlier than it should be and no later owner has written
function StateLog:try_find_loss(jetstream)
  local known, loaded = self.sequence, self.loaded
  local cause, last = jetstream:try_last(STREAM, self.subject)
  if cause or not last then return cause, 0 end
  local is_inherited = last.sequence <= loaded.sequence and last.time <= loaded.time
  local is_known = last.sequence < known and (is_inherited or (parse(last) or {}).writer == self.writer)
  return nil, is_known and last.sequence or nil
end

---Writes the state again for as long as the log is found to have lost its end.
---@private
---@return boolean is_repaired false if it has lost nothing, or another owner has written to it
function StateLog:repair()
  local sequence = self.jetstream:persist(function() return self:try_find_loss(self.jetstream) end)
  self.is_repairing = sequence ~= nil
  if not sequence then return false end
  local text = "NATS has lost the last writes of partition %d, as in a crash; this process writes them again"
  require("eddy.runtime.log").warn(text:format(self.number))
  local known = self.sequence
  self.sequence = sequence
  if self:write_snapshot(true) then
    self.is_repairing = false
    return true
  end
  self.sequence = math.max(known, self.sequence)
  return self:repair()
end

---@private
function StateLog:commit()
  local changes, is_doubtful = self.changes, self.is_doubtful
  self.changes, self.is_doubtful = new_buffer(), false
  if #changes == 0 or self.failure then return is_doubtful and self:repair() end
  local is_stored
  if self.growth > self.size + LEAST_GROWTH then
    is_stored = self:write_snapshot()
  else
    is_stored = self:write("C", changes)
  end
  if not is_stored and not self:repair() then error(StateLog.refusal(self.number)) end
end

---@private
function StateLog:commit_round()
  local callbacks = self.callbacks
  self.callbacks = {}
  local ok, err = xpcall(self.commit, errors.capture, self)
  if not ok then
    self.failure, self.is_repairing = errors.capture(err), false
    self.on_refused()
  end
  for _, callback in ipairs(callbacks) do
    callback(self.failure or nil)
  end
end

---@param changes string as in a record
---@param callback eddy.CommitCallback
function StateLog:add(changes, callback)
  self:apply(changes)
  self.changes:put(changes)
  self.callbacks[#self.callbacks + 1] = callback
  self.commits:request()
end

---One try at making sure that JetStream still has all that was committed. It works after `revoke` too.
---@param jetstream eddy.JetStream for the read
---@return string? cause
function StateLog:try_verify(jetstream)
  if not self.is_claimed then return nil end
  local was_repairing = self.is_repairing
  local cause, sequence = self:try_find_loss(jetstream)
  if cause or not (sequence or was_repairing or self.is_repairing) then return cause end
  self.is_doubtful = true
  self.commits:request()
  return "a partition's state is being written again"
end

return StateLog
