-- One file of a followed glob, as the log of an offset tracker. It is the text that is followed, so the member moves
-- with it to a new name, a copy or an archive.
--
--   dormant ──the file changes──> an input ──the loop wants events──> with a follower ──caught up──> dormant
--
-- So thousands of files that nobody writes to cost no input, thread or descriptor.
local Batch = require "eddy.stream.batch"
local Follower = require "eddy.connectors.file.follower"
local Offset = require "eddy.stream.offset"
local contract = require "eddy.stream.contract"
local errno = require "eddy.base.errno"
local ffi = require "ffi"
local format = require "eddy.format"
local json = require "eddy.json"
local store = require "eddy.store"
local C = require("eddy.base.host").bind "stream/follower"

local BATCHES_AHEAD = 4

---@class eddy.FileStamp changes whenever the file does
---@field size number
---@field changed_ms number

---Never changed once made.
---@class eddy.MemberPosition
---@field offset number
---@field line number of the next event
---@field from_end? boolean the offset is the file's end, which has yet to be found
---@field read? eddy.FileStamp nothing follows the offset while the file has this

---@class eddy.GlobMember: eddy.Log
---@field number integer among all that the glob has had
---@field name string of its input
---@field path string
---@field mark string
---@field text_mark? string if its file is an archive, the mark that its text has once that is unpacked
---@field stamp eddy.FileStamp as the last scan saw it
---@field copy? eddy.SeenFile the latest that a scan has found beside it, which may lack its last lines
---@field input eddy.OffsetTracker|false
---@field follower eddy.FileFollower|false
---@field is_caught_up boolean
---@field unconsumed integer batches
---@field is_gone boolean
---@field private glob eddy.FollowedGlob
---@field private stored eddy.MemberPosition
---@field private latest eddy.MemberPosition after the last batch that has been read
---@field private opened_stamp eddy.FileStamp from before the follower started
---@field private failed_stamp? eddy.FileStamp it could not be read while it had this
---@field private is_holding boolean the follower has text that it may yet give
---@field private is_ending boolean
local Member = { SPACE = require("eddy.connectors.file.stored").GLOBS }
Member.__index = Member

---@param glob eddy.FollowedGlob
---@param number integer
---@param row table as `save` writes it
---@return eddy.GlobMember
function Member.new(glob, number, row)
  local self = { glob = glob, number = number, name = row.name, path = row.path, mark = row.file, stamp = row.stamp }
  self.stored, self.latest, self.input, self.follower, self.unconsumed = row.position, row.position, false, false, 0
  self.copy, self.text_mark = row.copy, row.text_mark
  return setmetatable(self, Member)
end

---Puts its row in the store's open transaction, or removes it once there is no more to do.
function Member:save()
  local row = { name = self.name, path = self.path, file = self.mark, stamp = self.stamp, position = self.stored }
  row.copy, row.text_mark = self.copy, self.text_mark
  store.put(Member.SPACE, self.glob:key_of(self.number), (self.input or not self.is_gone) and json.encode(row) or nil)
end

function Member:store(position)
  self.stored = position
  self:save()
  store.commit()
end

function Member.position_after(_, batch, index)
  return { offset = batch.events[index].end_offset, line = batch.events[index].line + 1 }
end

function Member:poison(batch, index, err) Follower.poison(self.glob.settings.intake.name, batch, index, err) end

---@param stamp? eddy.FileStamp
---@param other eddy.FileStamp|ffi.cdata*
---@return boolean
function Member.is_same_stamp(stamp, other)
  return stamp ~= nil and stamp.size == other.size and stamp.changed_ms == other.changed_ms
end

---@return boolean # whether the file has changed since it was last read to its end
function Member:has_news()
  return not (Member.is_same_stamp(self.latest.read, self.stamp) or Member.is_same_stamp(self.failed_stamp, self.stamp))
end

---@return boolean # whether the stored offset is at the end of the file, as the last scan saw it
function Member:is_stored_to_end() return self.stored.offset == self.stamp.size end

function Member:add_input()
  local intake = self.glob.settings.intake
  self.input, self.is_ending = Offset.new(intake, self, { name = self.name, live = true }), false
  intake.add_input(self.input)
end

---Gives up the follower. The next starts after the batches that have been read.
function Member:park()
  if not self.follower then return end
  self.glob:close_follower(self, self.follower)
  self.follower, self.is_caught_up = false, false
  self.input:set_status(contract.LOADING)
end

---Ends the input after the events that have been read.
---@param is_all boolean the file had no others
function Member:finish(is_all)
  if is_all and not self.is_holding then
    self.latest = { offset = self.latest.offset, line = self.latest.line, read = self.opened_stamp }
    self.input:skip_to(self.latest)
  end
  self:park()
  self.is_ending = true
  self.input:set_status(contract.ENDED)
end

function Member:finish_if_idle()
  if self.is_caught_up and not self.is_holding and (self.is_gone or self.glob:is_idle(self)) then self:finish(true) end
end

---@param batch eddy.Batch
---@param index integer
---@return number
local function mark_of(batch, index)
  return contract.mark(batch.events[index].end_offset, batch:raw(index) --[[@as string]])
end

---@private
---@param handle any `struct batch *`
function Member:receive(handle)
  local series = self.glob:series_of(self.number)
  local batch = Batch.new(self.input, handle, { source = self.path, unit = "line", series = series, mark = mark_of })
  if batch.count == 0 then return end
  self.latest, self.unconsumed = self:position_after(batch, batch.count - 1), self.unconsumed + 1
  self.input:append(batch)
end

---@private
---@param news integer one of `enum follower_news`
---@param piece any `struct followed_piece *`
function Member:hear(news, piece)
  self.is_caught_up, self.is_holding = news == C.FOLLOWER_CAUGHT_UP, piece.is_holding
  self.input:set_status(self.is_caught_up and contract.EMPTY or contract.LOADING)
  -- The next scan finds out what has become of a file that is gone or truncated.
  if news == C.FOLLOWER_FAILED and errno.name(piece.error) == "ENOENT" then return self:finish(true) end
  local err = Follower.take_error(self.path, news, piece)
  if err then
    self.glob.settings.intake.fail(err, true)
    self.failed_stamp = self.opened_stamp
    return self:finish(false)
  end
  -- The mark grows with the file's first bytes. It cannot wait for an offset: after a crash, a copy that it does not
  -- lead to would be a new member, whose events a durable actor would count again.
  local mark = ffi.string(piece.mark)
  if mark ~= self.mark then
    self.mark = mark
    self:save()
  end
  if news == C.FOLLOWER_READ then
    self:receive(piece.batch)
  elseif self.latest.from_end then
    self.latest = { offset = piece.offset, line = piece.line }
    self.input:skip_to(self.latest)
  end
  self:finish_if_idle()
end

function Member:on_starved()
  if self.follower or self.is_ending or not self.glob:make_room(self) then return end
  local settings, latest = self.glob.settings, self.latest
  local decoder = format.decoder(self.path, settings.format, self.path)
  self.opened_stamp, self.is_holding = self.stamp, false
  self.follower = Follower.new(self.path, decoder, BATCHES_AHEAD, function(news, piece)
    self:hear(news, piece)
    settings.on_change()
  end)
  C.follower_resume(self.follower.handle, self.mark, 0, latest.offset, latest.line)
  C.follower_start_pinned(self.follower.handle, latest.from_end == true, latest.offset > 0)
  settings.on_change()
end

function Member:on_consumed()
  self.unconsumed = self.unconsumed - 1
  if self.follower then self.follower:advance() end
  self.glob.settings.on_change()
end

---@return boolean # whether its follower waits for the loop to take a batch
function Member:is_blocked() return self.unconsumed >= BATCHES_AHEAD end

function Member:on_closed()
  self:park()
  self.input, self.latest, self.unconsumed = false, self.stored, 0
  if self.is_gone then self:save() end
end

---The file's text is nowhere any more. A follower that has it open still reads it to its end.
function Member:forget()
  self.is_gone = true
  if not self.follower and not self.is_ending and self:has_news() and self.latest.offset > 0 then
    require("eddy.log").warn(self.path .. " was removed or truncated; any lines that were not read yet are skipped")
  end
  if not self.input then return self:save() end
  if not self.follower then self:finish(false) end
end

return Member
