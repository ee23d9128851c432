-- One followed path, as the log of an offset tracker. A follower in the host reads it and notices its rotations.
--
-- The path's position is a place in each file that is being read: those that were rotated away and may still get late
-- writes, and last the current one.
local Batch = require "eddy.stream.batch"
local Offset = require "eddy.stream.offset"
local cell = require "eddy.runtime.cell"
local contract = require "eddy.stream.contract"
local errno = require "eddy.base.errno"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local hash = require "eddy.base.hash"
local json = require "eddy.json"
local store = require "eddy.store"
local C = require("eddy.base.host").bind("base/memory", "base/files", "stream/batch", "stream/follower")

local ESPIPE = 29

---Never changed once made, since positions share them.
---@class eddy.FilePlace
---@field file string the follower's mark
---@field number integer of the file, among those that the path has had
---@field offset number
---@field line number of the next event
---@field series? string from its first event on

---@class eddy.FilePosition
---@field places eddy.FilePlace[]
---@field count number of the events before it, in all of the path's files

---@class eddy.FollowSettings
---@field intake eddy.Intake
---@field format? "json"|"text"
---@field batches_ahead integer
---@field pattern? string the glob that found the path
---@field on_change fun(path?: eddy.FollowedPath) it has caught up, got more, been consumed or ended

---@class eddy.FollowedPath: eddy.Log
---@field path string
---@field input eddy.OffsetTracker
---@field latest eddy.FilePosition after the last batch that has been read
---@field follower ffi.cdata*|false false while it is parked
---@field is_caught_up boolean
---@field unconsumed integer batches
---@field private full_path string
---@field is_ended? boolean no more is read
---@field is_closed? boolean and no more is stored
---@field private key string
---@field is_forgotten? boolean
---@field private settings eddy.FollowSettings
---@field private keeps_last_place boolean the next file does not replace the current one, which is retired
local Path = { SPACE = "follow" }
Path.__index = Path

---@param path string
---@return string
function Path.absolute(path)
  local joined = C.files_absolute(path)
  local text = ffi.string(joined):gsub("/%.%f[/]", ""):gsub("//+", "/")
  C.free(joined)
  return text
end

---@param loop string
---@param path string
---@return string # of its row in the store
function Path.key_of(loop, path) return loop .. "\0" .. Path.absolute(path) end

---@param path string
---@param settings eddy.FollowSettings
---@return eddy.FollowedPath # which is LOADING until it is started
function Path.new(path, settings)
  local self = setmetatable({
    path = path,
    full_path = Path.absolute(path),
    key = Path.key_of(settings.intake.name, path),
    settings = settings,
    latest = { places = {}, count = 0 },
    follower = false,
    unconsumed = 0,
  }, Path)
  self.input = Offset.new(settings.intake, self, { name = path, live = true })
  settings.intake.add_input(self.input)
  return self
end

---@param row table as `store` wrote it
function Path:restore(row)
  local places = { unpack(row.retired or {}) }
  places[#places + 1] =
    { file = row.file, number = row.number or 0, offset = row.offset, line = row.line, series = row.series }
  self.latest = { places = places, count = row.count or 0 }
end

---@param position eddy.FilePosition
function Path:store(position)
  local places = position.places
  local row = { count = position.count, pattern = self.settings.pattern, path = self.settings.pattern and self.path }
  row.retired = #places > 1 and { unpack(places, 1, #places - 1) } or nil
  for name, value in pairs(places[#places]) do
    row[name] = value
  end
  store.put(Path.SPACE, self.key, json.encode(row))
  store.commit()
end

---@param places eddy.FilePlace[]
---@param number integer
---@param place? eddy.FilePlace
---@return eddy.FilePlace[] # a copy, in which that takes the place of the file with this number, or follows the others
---@return eddy.FilePlace? replaced
local function with(places, number, place)
  local copy, replaced = {}, nil
  for _, other in ipairs(places) do
    replaced = other.number == number and other or replaced
    copy[#copy + 1] = other.number ~= number and other or place
  end
  if not replaced then copy[#copy + 1] = place end
  return copy, replaced
end

---@param batch eddy.Batch
---@param index integer
---@return eddy.FilePosition
function Path.position_after(_, batch, index)
  local start, event = batch.payload, batch.events[index]
  local place = {
    file = start.file,
    number = start.number,
    offset = event.end_offset,
    line = event.line + 1,
    series = batch.series,
  }
  return { places = with(start.places, start.number, place), count = start.count + index + 1 }
end

---With no `failed` address, the line is kept in a queue, so that it is not lost and does not hold the offset back.
---@param batch eddy.Batch
---@param index integer
---@param err eddy.Error
function Path:poison(batch, index, err)
  local queue = require "eddy.store.queue"
  local record =
    require "eddy.stream.failure_record"({ source = self.path, id = batch:id(index), raw = batch:raw(index) }, err)
  queue.push(self.settings.intake.name:gsub("[^%w_.]+", "-") .. queue.POISON_SUFFIX, record)
end

function Path:on_consumed()
  self.unconsumed = self.unconsumed - 1
  if self.follower then C.follower_advance(self.follower) end
  self.settings.on_change(self)
end

---@param batch eddy.Batch
---@param index integer
---@return number
local function mark_of(batch, index) return contract.mark(batch.payload.count + index, batch:raw(index)) end

---@private
---@param piece any `struct followed_piece *`
function Path:receive(piece)
  local latest, handle = self.latest, piece.batch
  local start = { places = latest.places, count = latest.count, file = ffi.string(piece.mark), number = piece.number }
  local _, place = with(latest.places, piece.number)
  -- The number alone could be used again for other text, if a crash came before it was stored.
  local first = handle.events[0]
  local series = place and place.series
    or ("%d:%s"):format(
      piece.number,
      bit.tohex(hash.of_text(ffi.string(handle.text + first.text_start, first.text_size)))
    )
  local batch = Batch.new(self.input, handle, { unit = "line", series = series, mark = mark_of, payload = start })
  self.latest, self.unconsumed = self:position_after(batch, batch.count - 1), self.unconsumed + 1
  self.input:append(batch)
end

---@private
---@param news integer one of `enum follower_news`
---@param piece any `struct followed_piece *`
function Path:move(news, piece)
  local places, number = self.latest.places, piece.number
  local last = places[#places]
  if news == C.FOLLOWER_DROPPED then
    places = with(places, number, nil)
  else
    local is_same = last and last.number == number
    local place = { file = ffi.string(piece.mark), number = number, offset = piece.offset, line = piece.line }
    place.series = is_same and last.series or nil
    places = with(places, last and not self.keeps_last_place and last.number or number, place)
    self.keeps_last_place = news == C.FOLLOWER_RETIRED
  end
  self.latest = { places = places, count = self.latest.count }
  self.input:skip_to(self.latest)
end

---Ends the input after the events that have been read.
---@private
function Path:finish()
  self:park()
  self.is_ended = true
  self.input:set_status(contract.ENDED)
end

---@private
---@param err eddy.Error
function Path:fail(err)
  self.settings.intake.fail(err)
  self:finish()
end

---@private
---@param news integer one of `enum follower_news`
---@param piece any `struct followed_piece *`
function Path:hear(news, piece)
  self.is_caught_up = news == C.FOLLOWER_CAUGHT_UP or news == C.FOLLOWER_DROPPED and self.is_caught_up
  self.input:set_status(self.is_caught_up and contract.EMPTY or contract.LOADING)
  if news == C.FOLLOWER_FAILED then
    self:fail(errno.error(piece.error, "follow " .. self.path, piece.error == ESPIPE and "not a regular file" or nil))
  elseif news == C.FOLLOWER_READ and piece.batch.refusal ~= nil then
    self:fail(errors.bare("invalid", ("cannot follow %s: it %s"):format(self.path, ffi.string(piece.batch.refusal))))
    C.batch_release(piece.batch)
  elseif news == C.FOLLOWER_READ then
    self:receive(piece)
  elseif news ~= C.FOLLOWER_CAUGHT_UP then
    self:move(news, piece)
  end
  self.settings.on_change(self)
end

---Reads on from the latest position.
---@param from_end boolean if there is none
function Path:start(from_end)
  local settings, follower, token = self.settings, nil, nil
  token = cell.listen(function(news, payload)
    local piece = ffi.cast("struct followed_piece *", payload)
    if news == C.FOLLOWER_CLOSED then
      cell.unlisten(token)
    elseif rawequal(self.follower, follower) then
      self:hear(news, piece)
    elseif news == C.FOLLOWER_READ then
      C.batch_release(piece.batch)
    end
    C.free(payload)
  end)
  local decoder = require("eddy.format").decoder(self.path, settings.format, self.path)
  follower =
    C.follower_new(self.full_path, decoder.handle, settings.batches_ahead - self.unconsumed, cell.handle, token)
  for _, place in ipairs(self.latest.places) do
    C.follower_resume(follower, place.file, place.number, place.offset, place.line)
  end
  C.follower_start(follower, from_end, self.latest.count > 0, settings.pattern ~= nil)
  self.follower, self.is_caught_up, self.keeps_last_place = follower, false, false
  self.input:set_status(contract.LOADING)
end

---Gives up the follower's thread and descriptors, until the next `start`.
function Path:park()
  if self.follower then C.follower_close(self.follower) end
  self.follower = false
end

---@return boolean # whether the loop has to wait for the follower
function Path:is_reading() return self.follower and not self.is_caught_up and self.unconsumed == 0 end

function Path:close()
  self:finish()
  self.input:close()
end

---Ends the input after the events that have been read, and then removes the stored position.
function Path:forget()
  self.is_forgotten = true
  if self.is_closed then return self:on_closed() end
  self:finish()
end

function Path:on_closed()
  self:finish()
  if self.is_forgotten then store.put(Path.SPACE, self.key, nil) end
  self.is_closed = true
  self.settings.on_change(self)
end

return Path
