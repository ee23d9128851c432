-- A follower of the host, which reads a growing file on a thread of its own, and what its two users share.
local cell = require "eddy.runtime.cell"
local errno = require "eddy.base.errno"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local glob = require "eddy.connectors.file.glob"
local store = require "eddy.store"
local C = require("eddy.base.host").bind("base/memory", "stream/batch", "stream/follower")

---@class eddy.FollowSettings
---@field intake eddy.Intake
---@field format eddy.FormatOptions
---@field on_change fun() what `eddy.Followed` tells may have changed

---@class eddy.FileFollower
---@field package on_closed? fun()
---@field handle any `struct follower *`; false once it is closed
local Follower = {}
Follower.__index = Follower

---Waits for the store. Raises if another process has it, as each would move the offset past lines that the other has
---not had.
---@param space string
---@param loop string
---@param path string
function Follower.claim(space, loop, path)
  if store.claim(("%s %s %s"):format(space, loop, glob.absolute(path))) then return end
  local text = 'cannot follow %s: another process does, in a loop "%s" too; give each its own --data or loop name'
  error(errors.bare("io", text:format(path, loop)))
end

---With no `failed` address, the line is kept in a queue, so that it is not lost and does not hold the offset back.
---@param loop string
---@param batch eddy.Batch
---@param index integer
---@param err eddy.Error
function Follower.poison(loop, batch, index, err)
  local queue = require "eddy.store.queue"
  local facts = { source = batch.source, id = batch:id(index), raw = batch:raw(index) }
  queue.push(loop:gsub("[^%w_.]+", "-") .. queue.POISON_SUFFIX, require "eddy.stream.failure_record"(facts, err))
end

---@param path string
---@param news integer one of `enum follower_news`
---@param piece any `struct followed_piece *`
---@return eddy.Error? # if no more is read. A refused batch is then released
function Follower.take_error(path, news, piece)
  if news == C.FOLLOWER_FAILED then
    local cause = errno.name(piece.error) == "ESPIPE" and "not a regular file" or nil
    return errno.error(piece.error, "follow " .. path, cause)
  elseif news == C.FOLLOWER_READ and piece.batch.refusal ~= nil then
    local err = errors.bare("invalid", ("cannot follow %s: it %s"):format(path, ffi.string(piece.batch.refusal)))
    C.batch_release(piece.batch)
    return err
  end
end

---@param path string
---@param decoder eddy.Decoder
---@param batches_ahead integer
---@param hear fun(news: integer, piece: any) is given each notice until `close`
---@return eddy.FileFollower # which has yet to be started through its handle
function Follower.new(path, decoder, batches_ahead, hear)
  local self, token = setmetatable({}, Follower), nil
  token = cell.listen(function(news, payload)
    local piece = ffi.cast("struct followed_piece *", payload) --[[@as any]]
    if news == C.FOLLOWER_CLOSED then
      cell.unlisten(token)
      if self.on_closed then self.on_closed() end
    elseif self.handle then
      hear(news, piece)
    elseif news == C.FOLLOWER_READ then
      C.batch_release(piece.batch)
    end
    C.free(payload)
  end)
  self.handle = C.follower_new(glob.absolute(path), decoder.handle, batches_ahead, cell.handle, token)
  return self
end

---Lets it read one more batch.
function Follower:advance()
  if self.handle then C.follower_advance(self.handle) end
end

---Gives up its thread and descriptors.
---@param on_closed? fun() called once the thread has done so
function Follower:close(on_closed)
  if self.handle then C.follower_close(self.handle) end
  self.handle, self.on_closed = false, on_closed
end

return Follower
