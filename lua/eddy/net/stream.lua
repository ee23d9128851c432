-- A TCP connection, as users hold it.
local Keepalive = require "eddy.runtime.keepalive"
local Socket = require "eddy.net.socket"
local clock = require "eddy.runtime.clock"
local duration = require "eddy.base.duration"
local endpoint = require "eddy.net.endpoint"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local fiber = require "eddy.runtime.fiber"
local options = require "eddy.base.options"
local C = require("eddy.base.host").bind()

ffi.cdef "void *memchr(const void *bytes, int byte, size_t size);"

local MOST_LINE_BYTES, STALL_MS, CR, LF = 16 * 1024 * 1024, 60000, 13, 10
local WAITS = { io = Keepalive.new "io", service = Keepalive.new "service" }

---@class eddy.Stream
---@field peer string the other end, as "HOST:PORT"
---@field socket eddy.Socket
---@field timeout_ms number|false how long a read may wait
---@field load "io"|"service" what a wait counts as
---@field input_closed boolean reads find the end, whatever the peer does
---@field private closer ffi.cdata*
---@field private gathered string.buffer
---@field package gatherings integer how often that has grown; several handlers may read
---@field private has_finished boolean
local Stream = {}
Stream.__index = Stream

---@param descriptor integer
---@param load "io"|"service"
---@param timeout_ms? number for reads, and for a peer that takes no output
---@param mode? integer an `enum socket_mode`
---@return eddy.Stream
function Stream.new(descriptor, load, timeout_ms, mode)
  local self = setmetatable({
    peer = endpoint.format(endpoint.of(descriptor, true)),
    load = load,
    timeout_ms = timeout_ms or false,
    gathered = require("string.buffer").new(),
    gatherings = 0,
    input_closed = false,
    has_finished = false,
  }, Stream)
  -- The socket is not told of the stream, so that one which its user has dropped is collected, and closed.
  local socket = Socket.new(descriptor, {}, timeout_ms or STALL_MS, mode)
  self.socket, self.closer = socket, ffi.gc(ffi.new "char[1]", function() socket:abandon() end)
  return self
end

---@param limit { socket: eddy.Socket, alarm: eddy.Alarm|false, has_expired?: boolean }
local function expire(limit)
  limit.alarm, limit.has_expired = false, true
  limit.socket:notify()
end

---Waits until `is_ready(socket.state)`.
---@param what string the call that the user made
---@param timeout_ms number|false
---@param is_ready fun(state: any, self: eddy.Stream, gatherings: integer): boolean gets the count from before the wait
function Stream:await(what, timeout_ms, is_ready)
  local socket, gatherings = self.socket, self.gatherings
  -- A wait with no timeout leaves the alarm alone, as it may be another handler's.
  if socket.phase == "open" and timeout_ms then C.socket_set_alarm(socket.handle, timeout_ms) end
  local limit = { socket = socket, alarm = false, has_expired = false } ---@type table
  local began = timeout_ms and clock.steady()
  while socket.phase == "open" and not is_ready(socket.state, self, gatherings) do
    if timeout_ms and socket.state.alarmed or limit.has_expired then
      errors.raise("timeout", "%s timed out after %s", what, duration.format(timeout_ms --[[@as number]]))
    end
    -- The virtual clock must be free to move for a peer in this process, and the timeout then goes by it.
    local is_in_process = socket.state.is_in_process
    local waits = WAITS[is_in_process and "service" or self.load]
    if is_in_process and timeout_ms then
      limit.alarm = clock.alarm(math.max(began + timeout_ms - clock.steady(), 0), expire, limit)
    end
    waits:add(1)
    local ok, err = pcall(socket.wait, socket, what)
    waits:add(-1)
    if limit.alarm then clock.clear(limit.alarm) end
    limit.alarm = false
    if not ok then error(err) end
  end
end

---@param state any
---@param self eddy.Stream
---@param gatherings integer
---@return boolean
local function has_news(state, self, gatherings)
  return state.input_size > 0 or state.ended or self.input_closed or self.gatherings ~= gatherings
end

---Adds at least one byte to `gathered`, unless another reader does so first.
---@private
---@param what string
---@return integer|false fresh how many of its last bytes the caller may not have seen; false at the end
function Stream:gather(what)
  local gatherings = self.gatherings
  self:await(what, self.timeout_ms, has_news)
  if self.gatherings ~= gatherings then return #self.gathered end
  local socket = self.socket
  local size = socket.phase == "open" and tonumber(socket.state.input_size) or 0
  if size == 0 then
    if socket.phase == "open" and socket.state.error ~= 0 then socket:raise_closed(what) end
    return false
  end
  self.gathered:putcdata(socket.state.input, size)
  C.socket_consume(socket.handle, size)
  self.gatherings = gatherings + 1
  return size --[[@as integer]]
end

---Exactly `size` bytes, or with no size whatever has come. Nil at the end; an end partway through `size` raises.
---@param size? integer
---@return string?
function Stream:read(size)
  errors.require_colon(self, Stream, "stream:read")
  if size ~= nil then options.argument("stream:read: the size", options.count, size) end
  while #self.gathered < (size or 1) do
    if not self:gather "stream:read" then
      if #self.gathered == 0 then return nil end
      errors.raise("io", "stream:read: the connection ended after %d of %d bytes", #self.gathered, size)
    end
  end
  return self.gathered:get(size)
end

---The next line without its LF or CR LF; nil at the end.
---@return string?
function Stream:read_line()
  errors.require_colon(self, Stream, "stream:read_line")
  local gathered = self.gathered
  ---@type integer|false
  local fresh = #gathered
  repeat
    local start, size = gathered:ref()
    local found = C.memchr(start + (size - fresh), LF, fresh)
    if found ~= nil then
      local length = tonumber(ffi.cast("const uint8_t *", found) - start) --[[@as integer]]
      local line = ffi.string(start, length > 0 and start[length - 1] == CR and length - 1 or length)
      gathered:skip(length + 1)
      return line
    end
    if size > MOST_LINE_BYTES then errors.raise("full", "stream:read_line: a line may not pass 16 MiB") end
    fresh = self:gather "stream:read_line"
  until not fresh
  return #gathered > 0 and gathered:get() or nil
end

---@return fun(): string?
function Stream:lines()
  errors.require_colon(self, Stream, "stream:lines")
  return function() return self:read_line() end
end

---Waits only while 256 KiB are unsent. Raises `io` once the connection is lost.
---@param data string
function Stream:write(data)
  errors.require_colon(self, Stream, "stream:write")
  fiber.require_handler "stream:write"
  options.argument("stream:write: the data", options.string, data)
  if self.has_finished then self.socket:raise_closed "stream:write" end
  self.socket:await_room "stream:write"
  C.socket_write(self.socket.handle, data, #data)
  self.socket:flush_soon()
end

---@param state any
---@return boolean
local function is_sent(state) return state.unsent == 0 end

---Sends what is unsent and tells the peer that no more will come. Reading goes on.
function Stream:finish()
  errors.require_colon(self, Stream, "stream:finish")
  self.has_finished = true
  self.socket:flush()
  self:await("stream:finish", false, is_sent)
  if not self.socket:is_writable() then self.socket:raise_closed "stream:finish" end
  C.socket_end(self.socket.handle)
end

---What is unsent is still sent.
function Stream:close()
  errors.require_colon(self, Stream, "stream:close")
  self.socket:close()
end

return Stream
