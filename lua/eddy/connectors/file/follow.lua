-- A followed file as a source. The stored offset never passes an event that has not been acknowledged.
--
--   follower ──> waiting pieces ──poll──> open pieces ──all acknowledged up to here──> position ──> the store
local Batch = require "eddy.stream.legacy_batch"
local Deque = require "eddy.base.deque"
local cell = require "eddy.runtime.cell"
local contract = require "eddy.stream.contract"
local errno = require "eddy.base.errno"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local fiber = require "eddy.runtime.fiber"
local guard = require "eddy.runtime.guard"
local json = require "eddy.json"
local lifecycle = require "eddy.runtime.lifecycle"
local store = require "eddy.store"
local C = require("eddy.base.host").bind("base/memory", "base/files", "stream/follower")

local SPACE, ESPIPE = "follow", 29
-- Besides those that run. A crash repeats no more.
local MOST_UNSTORED = 8192

---@class eddy.FilePosition
---@field file string
---@field offset number
---@field line number of the next event
---@field count? number of the events before it, in all the files that have had the path

---Events that were read together, and their origin.
---@class eddy.FollowedPiece: eddy.Origin
---@field feed eddy.FollowedFeed
---@field file string
---@field batch eddy.Batch|false false if it only says where reading goes on
---@field start? eddy.FilePosition for one with no batch
---@field count integer
---@field before number as a position's `count`
---@field passed integer how many, from the first on, are acknowledged
---@field counted integer how many of those the feed knows of
---@field early table<integer, boolean> the tickets beyond those that are
local Piece = { unit = "line", acknowledges = true, durable = true }
Piece.__index = Piece

---@class eddy.FollowedFeed: eddy.Feed
---@field path string
---@field key string
---@field intake eddy.Intake
---@field follower ffi.cdata*|false
---@field token number
---@field waiting eddy.Deque
---@field open eddy.Deque pieces that have been begun, until they are passed
---@field batch eddy.Batch|false that of `current`
---@field current? eddy.FollowedPiece
---@field unstored integer events that have been given out and are after the stored position
---@field begun number as a position's `count`, for the next piece
---@field saving boolean
---@field caught_up boolean
---@field closed boolean
---@field counter "io"|"service"|false where it is counted in the cell's load
local Feed = {}
Feed.__index = Feed

---@param ticket integer
---@return eddy.EventInfo
function Piece:describe(ticket) return self.batch:describe(ticket) end

---@param ticket integer
---@return any
function Piece:original(ticket) return self.batch:original(ticket) end

---@param ticket integer
---@return integer
function Piece:raw_size(ticket) return self.batch:raw_size(ticket) end

---@param ticket integer
---@return string source
---@return integer line
function Piece:locate(ticket) return self.batch:locate(ticket) end

---@param ticket integer
---@param buffer string.buffer
function Piece:put_raw(ticket, buffer) self.batch:put_raw(ticket, buffer) end

---@param ticket integer
---@param buffer string.buffer
function Piece:put_packed(ticket, buffer) self.batch:put_packed(ticket, buffer) end

---@param ticket integer
function Piece:ack(ticket)
  if ticket ~= self.passed then
    self.early[ticket] = true
    return
  end
  repeat
    ticket = ticket + 1
  until not self.early[ticket]
  self.passed = ticket
  self.feed:save_soon()
end

---With no `failed` address, the line is kept in a queue, so that it is not lost and does not hold the offset back.
---@param ticket integer
---@param err eddy.Error
function Piece:nack(ticket, err)
  local queue, info = require "eddy.store.queue", self:describe(ticket)
  queue.push(
    self.feed.intake.name:gsub("[^%w_.]+", "-") .. queue.POISON_SUFFIX,
    require "eddy.stream.failure_record"({ source = info.source, id = info.id, raw = info.raw }, err)
  )
  self:ack(ticket)
end

function Piece.release() end

---Line numbers begin again with each file.
---@param ticket integer
---@return number
function Piece:mark(ticket)
  return contract.mark(self.before + ticket, self:describe(ticket).raw --[[@as string]])
end

---@return eddy.FilePosition # after the last event that it has passed
function Piece:position()
  if not self.batch then return self.start end
  local last = self.passed - 1
  return { file = self.file, offset = self.batch:end_offset(last), line = select(2, self:locate(last)) + 1 }
end

---Lets go of the pieces that are wholly acknowledged.
---@return eddy.FilePosition? position
---@return integer count how many more events are before it
function Feed:pass()
  local position, count = nil, 0
  while self.open.count > 0 do
    local piece = self.open:peek()
    if piece.passed > piece.counted or not piece.batch then
      position = piece:position()
      position.count = piece.before + piece.passed
    end
    count, piece.counted = count + piece.passed - piece.counted, piece.passed
    if piece.passed < piece.count then break end
    for ticket = 0, piece.count - 1 do
      piece.batch:ack(ticket)
    end
    self.open:pop()
  end
  return position, count
end

---@param self eddy.FollowedFeed
local function save_all(self)
  for position, count in self.pass, self do
    store.put(SPACE, self.key, json.encode(position))
    local ok, err = guard.call_vital(self.path .. ": the offset cannot be stored", store.commit)
    if not ok and not lifecycle.caused(err) then self:close() end
    self.unstored = self.unstored - count
    self.intake.wake()
  end
  self.saving = false
end

function Feed:save_soon()
  if self.saving then return end
  self.saving = true
  fiber.spawn(save_all, self).internal = true
end

---@param counter "io"|"service"|false
function Feed:count_as(counter)
  if self.counter then cell.load[self.counter] = cell.load[self.counter] - 1 end
  if counter then cell.load[counter] = cell.load[counter] + 1 end
  self.counter = counter
end

---@param err eddy.Error
function Feed:fail(err)
  self:close()
  self.intake.fail(err)
end

---@return boolean
function Feed:needs_piece() return not self.batch or self.batch.taken == self.batch.count end

---@return eddy.PollStatus? status nil if there is a new piece
function Feed:begin_piece()
  local piece = self.waiting:pop()
  if not piece then
    if self.closed then return contract.ENDED end
    self:count_as(self.caught_up and "service" or "io")
    return self.caught_up and contract.EMPTY or contract.LOADING
  end
  if piece.err then return self:fail(piece.err) end
  self.open:push(piece)
  piece.before, self.begun = self.begun, self.begun + piece.count
  if not piece.batch then return self:save_soon() end
  self.current, self.batch = piece, piece.batch
  C.follower_advance(self.follower)
end

---@return eddy.PollStatus, any, eddy.Origin?, any
function Feed:poll()
  while self:needs_piece() do
    local status = self:begin_piece()
    if status then return status end
  end
  if self.unstored >= MOST_UNSTORED + self.intake.concurrency then return contract.EMPTY end
  self.unstored = self.unstored + 1
  local status, event, _, ticket = self.batch:take()
  return status, event, self.current, ticket
end

function Feed:pause() self:count_as(false) end

function Feed:close()
  if self.closed then return end
  self:pause()
  if self.batch then self.batch:abandon() end
  while self.waiting.count > 0 do
    local batch = self.waiting:pop().batch
    if batch then batch:abandon() end
  end
  if self.follower then C.follower_close(self.follower) end
  self.closed, self.batch = true, false
end

---@param news integer one of `enum follower_news`
---@param facts any `struct followed_piece *`
---@return table piece or `{ err }`
function Feed:piece_of(news, facts)
  if news == C.FOLLOWER_FAILED then
    return {
      err = errno.error(facts.error, "follow " .. self.path, facts.error == ESPIPE and "not a regular file" or nil),
    }
  end
  local file, batch = ffi.string(facts.file), news == C.FOLLOWER_READ and Batch.new(facts.batch, self.path)
  if batch and batch.refusal then
    batch:abandon()
    return { err = errors.bare("invalid", ("cannot follow %s: it %s"):format(self.path, batch.refusal)) }
  end
  return setmetatable({
    feed = self,
    file = file,
    batch = batch,
    start = not batch and { file = file, offset = facts.offset, line = facts.line } or nil,
    count = batch and batch.count or 0,
    passed = 0,
    counted = 0,
    early = {},
  }, Piece)
end

---@param news integer one of `enum follower_news`
---@param payload ffi.cdata*
function Feed:hear(news, payload)
  if news == C.FOLLOWER_CLOSED then return cell.unlisten(self.token) end
  self.caught_up = news == C.FOLLOWER_CAUGHT_UP
  local piece = payload ~= nil and self:piece_of(news, ffi.cast("struct followed_piece *", payload))
  C.free(payload)
  if self.closed then return piece and piece.batch and piece.batch:abandon() end
  if piece then self.waiting:push(piece) end
  -- The loop may not poll before the run ends, and the next must still know where this one began.
  if piece and piece.start and self.waiting.count == 1 and self:needs_piece() then self:begin_piece() end
  self:count_as(false)
  self.intake.wake()
end

---@param path string
---@return string
local function absolute(path)
  local joined = C.files_absolute(path)
  local text = ffi.string(joined):gsub("/%.%f[/]", ""):gsub("//+", "/")
  C.free(joined)
  return text
end

---@param path string
---@param given { format?: "json"|"text", start?: "beginning"|"end" }
---@param intake eddy.Intake
---@return eddy.Feed
local function open(path, given, intake)
  local full_path = absolute(path)
  local self = setmetatable({
    path = path,
    key = intake.name .. "\0" .. full_path,
    intake = intake,
    follower = false,
    waiting = Deque.new(),
    open = Deque.new(),
    batch = false,
    unstored = 0,
    begun = 0,
    saving = false,
    caught_up = false,
    closed = false,
    counter = false,
  }, Feed)
  local function start()
    -- Each of two would move the offset past lines that the other has not had.
    if not store.claim(("%s %s %s"):format(SPACE, intake.name, full_path)) then
      local text = 'cannot follow %s: another process does, in a loop "%s" too; give each its own --data or loop name'
      error(errors.bare("io", text:format(path, intake.name)))
    end
    local stored = store.list(SPACE)[self.key]
    if self.closed then return end
    local from, format =
      stored and json.decode(stored) or { offset = 0, line = 1 }, Batch.FORMATS[given.format or "json"]
    self.begun = from.count or 0
    self.token = cell.listen(function(news, payload) self:hear(news, payload) end)
    self.follower = C.follower_start(
      full_path,
      format,
      from.file,
      from.offset,
      from.line,
      self.begun,
      given.start == "end",
      cell.handle,
      self.token
    )
  end
  fiber.spawn(function()
    local ok, err = xpcall(start, errors.capture)
    if not ok then self:fail(errors.capture(err)) end
    intake.wake()
  end).internal =
    true
  return self
end

---@param path string
---@param given { format?: "json"|"text", start?: "beginning"|"end" } already checked
---@return eddy.Source
local function new(path, given)
  if path == "-" then errors.raise("invalid", "standard input cannot be followed; it is read until it ends") end
  return contract.source {
    name = path,
    path = path,
    durable = true,
    live = true,
    open = function(_, intake) return open(path, given, intake) end,
  }
end

return { new = new }
