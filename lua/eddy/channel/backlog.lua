-- The latest calls of some channels, as numbered frames of JSON, and the clients that follow them. It lives on the
-- main cell. All clients read the one copy, each at its own place, so a slow one costs no memory.
--
-- A cursor is "EPOCH-NUMBER", the last frame that a client has. The epoch tells this run's numbers from another's.
local Forwarder = require "eddy.channel.forwarder"
local arguments = require "eddy.channel.arguments"
local clock = require "eddy.runtime.clock"
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local guard = require "eddy.runtime.guard"
local new_buffer = require("string.buffer").new
local wait = require "eddy.runtime.wait"

local MOST_BYTES, FRAME_OVERHEAD, PIECE_BYTES = 8 * 1024 * 1024, 64, 256 * 1024
-- A burst is faster than any network, so clients get this long to catch up before they count as too slow.
local CATCH_UP_MS = 250

---@class eddy.Follower
---@field last integer the number of the last frame that it has taken
---@field catch_up fun(self: any) there may be new frames; it must not wait or raise
---@field is_linked? boolean another process's subscribers: publishers wait for it as long as it is connected

---@alias eddy.FrameFormat fun(frame: string, number: integer, backlog: eddy.Backlog): string

---@class eddy.Piece consecutive frames in some format
---@field from integer
---@field to integer
---@field text string

---@class eddy.Backlog
---@field private frames table<integer, string>
---@field first integer
---@field last integer
---@field private followers table<eddy.Follower, boolean>
---@field private times table<integer, number>
---@field private bytes integer
---@field private epoch string|false
---@field private is_due boolean followers are about to be told of new frames
---@field private pieces table<eddy.FrameFormat, eddy.Piece> the one last made
---@field private moved eddy.Signal
---@field package forwarder eddy.Forwarder
local Backlog = {}
Backlog.__index = Backlog

---@private
---@param number integer
---@param only_linked boolean
---@return boolean
function Backlog:is_needed(number, only_linked)
  for follower in pairs(self.followers) do
    if follower.last < number and not self:has_lost(follower) and (follower.is_linked or not only_linked) then
      return true
    end
  end
  return false
end

---@private
function Backlog:drop_older_half()
  local through, bytes = self.first - 1, self.bytes
  while bytes > MOST_BYTES / 2 do
    through = through + 1
    bytes = bytes - #self.frames[through] - FRAME_OVERHEAD
  end
  local patient_until = clock.steady() + CATCH_UP_MS
  while self:is_needed(through, clock.steady() >= patient_until) do
    local left_ms = patient_until - clock.steady()
    local ok, err = pcall(self.moved.wait, self.moved, "a feed's slowest client", left_ms > 0 and left_ms or nil)
    if not ok and errors.capture(err).kind ~= "timeout" then error(err) end
  end
  for number = self.first, through do
    self.frames[number], self.times[number] = nil, nil
  end
  self.first, self.bytes = through + 1, bytes
  self:notify_all()
end

function Backlog:notify_all()
  self.is_due = false
  for follower in pairs(self.followers) do
    follower:catch_up()
  end
end

---@package
---@param frame string
function Backlog:add(frame)
  if self.bytes > MOST_BYTES then self:drop_older_half() end
  local number = self.last + 1
  self.frames[number], self.times[number], self.last = frame, clock.real(), number
  self.bytes = self.bytes + #frame + FRAME_OVERHEAD
  if self.is_due or not next(self.followers) then return end
  -- Later, so that the calls of one burst share each client's system call.
  self.is_due = true
  fiber.spawn(self.notify_all, self)
end

---@param number integer
---@return string
function Backlog:cursor(number)
  self.epoch = self.epoch or require("eddy.base.crypto").random_id()
  return ("%s-%d"):format(self.epoch, number)
end

---Where a client begins.
---@param after? string a cursor, or "N ms": that long ago; anything else is now
---@return integer last the number before its first frame
---@return boolean missed whether frames that it asks for are gone
function Backlog:locate(after)
  local ago_ms, last = tonumber((after or ""):match "^(%d+)ms$"), self.last
  if ago_ms then
    local since = clock.real() - ago_ms
    while last >= self.first and self.times[last] >= since do
      last = last - 1
    end
    return last, last > 0 and last < self.first
  end
  local epoch, number = (after or ""):match "^(%x+)%-(%d+)$"
  if not epoch then return last, false end
  -- A client with the cursor of an earlier run has seen nothing of this run.
  last = epoch == self.epoch and math.min(tonumber(number) --[[@as integer]], last) or 0
  if last < self.first - 1 then return self.last, true end
  return last, false
end

---@param follower eddy.Follower
---@return boolean
function Backlog:has_lost(follower) return follower.last < self.first - 1 end

---Gives the follower its next frames. All followers that keep up get the same ones, so the text is made only once.
---@param follower eddy.Follower one that has not lost its place
---@param format eddy.FrameFormat
---@return string? # nil if there are none
function Backlog:take(follower, format)
  local from, piece = follower.last + 1, self.pieces[format]
  if from > self.last then return nil end
  if not piece or piece.from ~= from or piece.to < self.last and #piece.text < PIECE_BYTES then
    local to, text = follower.last, new_buffer()
    while to < self.last and #text < PIECE_BYTES do
      to = to + 1
      text:put(format(self.frames[to], to, self))
    end
    piece = { from = from, to = to, text = text:get() }
    self.pieces[format] = piece
  end
  follower.last = piece.to
  self.moved:notify()
  return piece.text
end

---Calls `body` with the follower counted in.
---@param follower eddy.Follower
---@param body fun()
function Backlog:follow(follower, body)
  self.followers[follower] = true
  local ok, err = xpcall(body, errors.capture)
  self.followers[follower] = nil
  self.moved:notify()
  if not ok then error(err) end
end

---By the names of their channels. They outlast the declarations, so that clients stay through a reload.
---@type table<string, eddy.Backlog>
Backlog.all = {}

---@param channel string
---@param method string
---@param ... any
---@return string
local function frame_of(channel, method, ...)
  return '{"channel":'
    .. arguments.quoted[channel]
    .. ',"method":'
    .. arguments.quoted[method]
    .. ',"args":'
    .. arguments.encode(...)
    .. "}"
end

---Has the channels' calls recorded from now on.
---@param channels eddy.Channel[]
---@return eddy.Backlog
function Backlog.of(channels)
  local names = {}
  for index, channel in ipairs(channels) do
    names[index] = channel.name
  end
  local name = table.concat(names, ",") .. " feed"
  local self = Backlog.all[name]
    or setmetatable({
      frames = {},
      times = {},
      first = 1,
      last = 0,
      bytes = 0,
      epoch = false,
      followers = {},
      is_due = false,
      pieces = {},
      moved = wait.signal(),
      forwarder = Forwarder.new(),
    }, Backlog)
  Backlog.all[name] = self
  local function record(...)
    local ok, frame = guard.call("a call cannot go in a feed", frame_of, ...)
    if ok then self:add(frame) end
  end
  if declarations.find("behaviour", name) and not declarations.immediate then return self end
  self.forwarder:declare(name, record)
  for _, channel in ipairs(channels) do
    channel:add_tap(self.forwarder)
  end
  return self
end

return Backlog
