-- One partition of a behaviour's state, as one cell uses it. While a commit is in progress the next gathers, and of the
-- values put under a key meanwhile only the last is written. So a busy actor costs one write a commit.
local fiber = require "eddy.runtime.fiber"
local future = require "eddy.runtime.future"

---@class eddy.WriteBuffer
---@field partition eddy.StatePartition
---@field failure eddy.Error|false once set, nothing more is stored
---@field private on_failure fun(err: eddy.Error)
---@field private changes table<string, string|false>
---@field private callbacks eddy.CommitCallback[]
---@field private is_busy boolean a commit is in progress, or about to be
---@field private has_news boolean for the next one
local WriteBuffer = {}
WriteBuffer.__index = WriteBuffer

---@param partition eddy.StatePartition
---@param on_failure fun(err: eddy.Error) must not wait or raise
---@return eddy.WriteBuffer
function WriteBuffer.new(partition, on_failure)
  return setmetatable({
    partition = partition,
    on_failure = on_failure,
    failure = false,
    changes = {},
    callbacks = {},
    is_busy = false,
    has_news = false,
  }, WriteBuffer)
end

---@private
function WriteBuffer:commit()
  local changes, callbacks = self.changes, self.callbacks
  self.changes, self.callbacks, self.has_news = {}, {}, false
  local function finish(err)
    if err and not self.failure then
      self.failure = err
      self.on_failure(err)
    end
    for _, callback in ipairs(callbacks) do
      callback(err)
    end
    self.is_busy = self.has_news
    if self.has_news then self:commit() end
  end
  if self.failure then return finish(self.failure) end
  for key, value in pairs(changes) do
    self.partition:put(key, value or nil)
  end
  self.partition:when_committed(finish)
end

---@private
function WriteBuffer:commit_soon()
  if not self.is_busy then fiber.spawn(self.commit, self).internal = true end
  self.is_busy, self.has_news = true, true
end

---@param key string
---@param value? string nil removes the key
function WriteBuffer:put(key, value)
  self.changes[key] = value or false
  self:commit_soon()
end

---@return boolean # whether all that was put is committed
function WriteBuffer:is_settled() return not (self.is_busy or self.failure) end

---@param callback eddy.CommitCallback
function WriteBuffer:when_committed(callback)
  self.callbacks[#self.callbacks + 1] = callback
  self:commit_soon()
end

---Waits, in any handler.
---@param key string
---@return string?
function WriteBuffer:get(key)
  if self.changes[key] ~= nil then return self.changes[key] or nil end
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
