-- One partition of a behaviour's state, as one cell uses it. While a commit is in progress the next gathers, and of the
-- values put under a key meanwhile only the last is written. So a busy actor costs one write a commit.
local GroupCommit = require "eddy.runtime.group_commit"
local future = require "eddy.runtime.future"

---@class eddy.WriteBuffer
---@field partition eddy.StatePartition
---@field number integer the partition's
---@field failure eddy.Error|false once set, nothing more is stored
---@field round integer changes when the gathered changes are handed to the partition
---@field private on_failure fun(err: eddy.Error)
---@field private changes table<string, string|string[]|false>
---@field private callbacks eddy.CommitCallback[]
---@field private group_commit eddy.GroupCommit
---@field private needed_round integer the last that has anything to commit
---@field private committed_round integer
local WriteBuffer = {}
WriteBuffer.__index = WriteBuffer

---@param partition eddy.StatePartition
---@param number integer
---@param on_failure fun(err: eddy.Error) must not wait or raise
---@return eddy.WriteBuffer
function WriteBuffer.new(partition, number, on_failure)
  local self = { partition = partition, number = number, on_failure = on_failure, failure = false }
  self.changes, self.callbacks, self.round, self.needed_round, self.committed_round = {}, {}, 1, 0, 0
  self.group_commit = GroupCommit.new(WriteBuffer.commit, self)
  return setmetatable(self, WriteBuffer)
end

---@private
function WriteBuffer:commit()
  local changes, callbacks, round, ended = self.changes, self.callbacks, self.round, future.pending()
  self.changes, self.callbacks, self.round = {}, {}, round + 1
  local function finish(err)
    if err and not self.failure then
      self.failure = err
      self.on_failure(err)
    end
    self.committed_round = round
    for _, callback in ipairs(callbacks) do
      callback(err)
    end
    future.succeed(ended)
  end
  if self.failure then return finish(self.failure) end
  for key, value in pairs(changes) do
    if type(value) == "table" then value = table.concat(value) end
    self.partition:put(key, value or nil)
  end
  self.partition:when_committed(finish)
  ended:await()
end

---@private
function WriteBuffer:commit_soon()
  self.needed_round = self.round
  self.group_commit:request()
end

---@param key string
---@param value? string|string[] nil removes the key. A list is joined, and may grow until `round` changes
function WriteBuffer:put(key, value)
  self.changes[key] = value or false
  self:commit_soon()
end

---@param callback eddy.CommitCallback called at once if all that was put is committed already
function WriteBuffer:when_committed(callback)
  if self.committed_round == self.needed_round then return callback(self.failure or nil) end
  self.callbacks[#self.callbacks + 1] = callback
  self:commit_soon()
end

---Waits, in any handler.
---@param key string
---@return string?
function WriteBuffer:get(key)
  if self.changes[key] ~= nil then
    return self.changes[key] or nil --[[@as string?]]
  end
  return future.task(self.partition.get, self.partition, key):await()
end

---Waits until what was put is committed, or never will be.
---@param why eddy.Error what later changes fail with
function WriteBuffer:close(why)
  local committed = future.pending()
  self:when_committed(function() future.succeed(committed) end)
  committed:await()
  self.failure = self.failure or why
  self.partition:close()
end

return WriteBuffer
