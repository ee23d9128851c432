-- The state of one partition, on the service cell: all of it in memory, and as a log on one subject in JetStream.
--
--   record = format, "S"napshot or "C"hanges or "+" (continued), "." if last or "+", the writer, bytes
--   bytes  = space, key, value or false, ...
--
-- A record is stored only if it follows the last one that its writer knows. So once a new owner has added its first,
-- every write of the former one is refused. A commit counts only if its last record is there.
local GroupCommit = require "eddy.runtime.group_commit"
local JetStream = require "eddy.connectors.nats.jetstream"
local errors = require "eddy.base.errors"
local new_buffer = require("string.buffer").new
local settings = require "eddy.cluster.settings"
local store = require "eddy.store.state"

local FORMAT, STREAM, HEAD_BYTES = "1", settings.state.stream, 64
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

---One try at reading on to the end of the log.
---@private
---@return string? cause
function StateLog:catch_up()
  while self.is_valid() do
    local cause, records = self.jetstream:try_read(STREAM, self.subject, self.sequence, 1)
    local record = records[1]
    if not record then return cause end
    local format, kind, ending, start = record.body:match "^(%d+)([SC+])([.+])[^\n]*\n()"
    if format ~= FORMAT then
      error(errors.bare("io", ("the state in %s has a format that this version cannot read"):format(self.subject)))
    end
    if kind ~= "+" then self.parts = { is_snapshot = kind == "S" } end
    local parts = self.parts
    if parts then parts[#parts + 1] = record.body:sub(start) end
    self.sequence, self.growth = record.sequence, self.growth + math.max(#record.body, RECORD_COST)
    if parts and ending == "." then
      if parts.is_snapshot then
        self.spaces, self.size, self.growth = {}, 0, 0
      end
      self:apply(table.concat(parts))
      self.parts = nil
    end
  end
end

---@private
---@param record string
---@return boolean was_stored false if another has written since
function StateLog:append(record)
  local request = JetStream.swap(self.subject, self.sequence, record)
  local answer = self.jetstream:persist(function()
    if not self.is_valid() then error(StateLog.refusal(self.number)) end
    return self.jetstream:try(request, { [JetStream.CODES.WRONG_SEQUENCE] = true })
  end)
  if not answer.error and not answer.duplicate then
    self.sequence = answer.seq
    return true
  end
  -- The other may be a try of this very record whose answer was lost.
  local other = self.jetstream:get_after(STREAM, self.subject, self.sequence)
  if not other or other.body ~= record then return false end
  self.sequence = other.sequence
  return true
end

---@private
---@param kind "S"|"C"
---@param bytes string.buffer is emptied
---@return integer? # the sequence of its first record; nil if another has written since
function StateLog:write(kind, bytes)
  local first
  repeat
    local part = bytes:get(self.jetstream.link.most_bytes - HEAD_BYTES)
    if
      not self:append(FORMAT .. (first and "+" or kind) .. (#bytes > 0 and "+" or ".") .. self.writer .. "\n" .. part)
    then
      return nil
    end
    first, self.growth = first or self.sequence, self.growth + math.max(#part, RECORD_COST)
  until #bytes == 0
  return first
end

---Loads the state, and shuts the former owner out. Raises a refusal if the lease ends first.
function StateLog:claim()
  self.jetstream:persist(function()
    local cause = self:catch_up()
    if cause then return cause end
    return not self:write("C", new_buffer()) and ("another process still writes partition %d"):format(self.number)
      or nil
  end)
  if not self.failure then StateLog.claimed[self.number] = self end
end

function StateLog:revoke()
  self.failure = self.failure or StateLog.refusal(self.number)
  if StateLog.claimed[self.number] == self then StateLog.claimed[self.number] = nil end
end

---@private
---@return string.buffer
function StateLog:snapshot()
  local bytes = new_buffer()
  for space, values in pairs(self.spaces) do
    for key, value in pairs(values) do
      bytes:encode(space):encode(key):encode(value)
    end
  end
  return bytes
end

---@private
function StateLog:commit()
  local changes, is_snapshot = self.changes, self.growth > self.size + LEAST_GROWTH
  if #changes == 0 or self.failure then return end
  self.changes = new_buffer()
  local first = self:write(is_snapshot and "S" or "C", is_snapshot and self:snapshot() or changes)
  if not first then error(StateLog.refusal(self.number)) end
  if not is_snapshot then return end
  self.growth = 0
  self.jetstream:purge(STREAM, self.subject, first)
end

---@private
function StateLog:commit_round()
  local callbacks = self.callbacks
  self.callbacks = {}
  local ok, err = xpcall(self.commit, errors.capture, self)
  if not ok then
    self.failure = errors.capture(err)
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

return StateLog
