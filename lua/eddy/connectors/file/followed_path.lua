-- One followed path, as the log of an offset tracker. A follower in the host reads it and notices its rotations.
--
-- The path's position is a place in each file that is being read: those that were rotated away and may still get late
-- writes, and last the current one.
local Batch = require "eddy.stream.batch"
local Follower = require "eddy.connectors.file.follower"
local Offset = require "eddy.stream.offset"
local contract = require "eddy.stream.contract"
local ffi = require "ffi"
local format = require "eddy.format"
local glob = require "eddy.connectors.file.glob"
local hash = require "eddy.base.hash"
local json = require "eddy.json"
local lifecycle = require "eddy.runtime.lifecycle"
local store = require "eddy.store"
local C = require("eddy.base.host").bind "stream/follower"

local SPACE, BATCHES_AHEAD = require("eddy.connectors.file.stored").PATHS, 16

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

---@class eddy.FollowedPath: eddy.Log, eddy.Followed
---@field private path string
---@field private key string of its row in the store
---@field private settings eddy.FollowSettings
---@field private input eddy.OffsetTracker
---@field private latest eddy.FilePosition after the last batch that has been read
---@field private stored? eddy.FilePosition
---@field private marks table<integer, string> the latest of each file that has given events, by its number
---@field private follower eddy.FileFollower|false
---@field private is_caught_up boolean
---@field private unconsumed integer batches
---@field private is_ended boolean no more is read
---@field private keeps_last_place boolean the next file does not replace the current one, which is retired
local Path = {}
Path.__index = Path

---@param path string
---@param settings eddy.FollowSettings
---@return eddy.FollowedPath
function Path.new(path, settings)
  local self = setmetatable({
    path = path,
    key = settings.intake.name .. "\0" .. glob.absolute(path),
    settings = settings,
    latest = { places = {}, count = 0 },
    marks = {},
    follower = false,
    unconsumed = 0,
  }, Path)
  self.input = Offset.new(settings.intake, self, { name = path, live = true })
  settings.intake.add_input(self.input)
  settings.intake.finish()
  return self
end

---@private
---@param row table as `store` wrote it
function Path:restore(row)
  local places = { unpack(row.retired or {}) }
  places[#places + 1] =
    { file = row.file, number = row.number or 0, offset = row.offset, line = row.line, series = row.series }
  self.latest = { places = places, count = row.count or 0 }
  self.stored = self.latest
end

---Puts its row in the store's open transaction.
---@private
function Path:save()
  local places = {}
  for index, place in ipairs(self.stored.places) do
    local file = self.marks[place.number] or place.file
    places[index] =
      { file = file, number = place.number, offset = place.offset, line = place.line, series = place.series }
  end
  local row = table.remove(places)
  row.count, row.retired = self.stored.count, places[1] and places
  store.put(SPACE, self.key, json.encode(row))
end

---@param position eddy.FilePosition
function Path:store(position)
  for number in pairs(self.marks) do
    if number < position.places[1].number then self.marks[number] = nil end
  end
  self.stored = position
  self:save()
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

function Path:poison(batch, index, err) Follower.poison(self.settings.intake.name, batch, index, err) end

function Path:on_consumed()
  self.unconsumed = self.unconsumed - 1
  self.follower:advance()
  self.settings.on_change()
end

---@param batch eddy.Batch
---@param index integer
---@return number
local function mark_of(batch, index)
  return contract.mark(batch.payload.count + index, batch:raw(index) --[[@as string]])
end

---Holds events back until the open transaction is stored, since an actor on another cell could commit sooner.
---@private
function Path:await_commit()
  local release = self.input:hold()
  store.when_committed(function(err)
    if not err then return release() end
    if not lifecycle.caused(err) then self.settings.intake.fail(err) end
    self:close()
  end)
end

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
  if batch.count == 0 then return end
  -- The mark grows with the file's first bytes. It cannot wait for an offset: after a crash, a copy that it does not
  -- lead to would get another number, and a durable actor would count its events again.
  if self.marks[start.number] ~= start.file then
    self.marks[start.number], self.stored = start.file, self.stored or latest
    self:save()
  end
  if not (place and place.series) then self:await_commit() end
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
  if self.follower then self.follower:close() end
  self.is_ended = true
  self.input:set_status(contract.ENDED)
end

---@private
---@param news integer one of `enum follower_news`
---@param piece any `struct followed_piece *`
function Path:hear(news, piece)
  self.is_caught_up = news == C.FOLLOWER_CAUGHT_UP or news == C.FOLLOWER_DROPPED and self.is_caught_up
  self.input:set_status(self.is_caught_up and contract.EMPTY or contract.LOADING)
  local err = Follower.take_error(self.path, news, piece)
  if err then
    self.settings.intake.fail(err)
    self:finish()
  elseif news == C.FOLLOWER_READ then
    self:receive(piece)
  elseif news ~= C.FOLLOWER_CAUGHT_UP then
    self:move(news, piece)
  end
  self.settings.on_change()
end

---Waits for the store.
---@private
function Path:load()
  local own = store.list(SPACE, self.key, self.key)[self.key]
  if own then self:restore(json.decode(own)) end
  -- A row with no events may only say that the path was waited for.
  if self.latest.count > 0 then return end
  local FormerOffsets = require "eddy.connectors.file.former_offsets"
  local place = FormerOffsets.load(self.settings.intake.name, self.key .. "\0"):find_for(self.path)
  if not place or place.position.from_end or self.is_ended then return end
  local offset, line = place.position.offset, place.position.line
  self:restore(
    place.space == SPACE and place.row or { file = place.file, offset = offset, line = line, count = line - 1 }
  )
  FormerOffsets.take_over(place)
  self:save()
end

function Path:begin(from_end)
  Follower.claim(SPACE, self.settings.intake.name, self.path)
  self:load()
  if self.is_ended then return end
  local decoder = format.decoder(self.path, self.settings.format, self.path)
  self.follower = Follower.new(self.path, decoder, BATCHES_AHEAD, function(news, piece) self:hear(news, piece) end)
  for _, place in ipairs(self.latest.places) do
    C.follower_resume(self.follower.handle, place.file, place.number, place.offset, place.line)
  end
  C.follower_start(self.follower.handle, from_end, self.latest.count > 0)
end

function Path:is_reading() return self.follower and not self.is_caught_up and self.unconsumed == 0 end

function Path:is_over() return self.is_ended end

function Path:close()
  self:finish()
  self.input:close()
end

function Path:on_closed()
  self:finish()
  self.settings.on_change()
end

return Path
