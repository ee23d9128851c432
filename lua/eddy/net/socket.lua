-- A connection's bytes, under TCP streams, HTTP and WebSockets alike: waiting for it, and closing it without loss.
--
--   open ──close──> closing (sends what is unsent) ──> lingering (reads until the peer has closed too) ──> gone
--
-- Closing a socket that has input unread resets the connection, and the peer may then never see the last output.
local Keepalive = require "eddy.runtime.keepalive"
local cell = require "eddy.runtime.cell"
local endpoint = require "eddy.net.endpoint"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local fiber = require "eddy.runtime.fiber"
local lifecycle = require "eddy.runtime.lifecycle"
local wait = require "eddy.runtime.wait"
local C = require("eddy.base.host").bind "net/socket"

local LINGER_MS, FULL_BYTES, EAGER_BYTES = 5000, 256 * 1024, 64 * 1024
local GONE = ffi.new("struct socket_state", { ended = true })

---@class eddy.SocketOwner
---@field on_change? fun(self: any) runs outside any handler, while the socket is open
---@field on_gone? fun(self: any)

---@class eddy.Socket
---@field handle ffi.cdata* `struct socket *`; good only while `phase` is "open"
---@field state any `struct socket_state`
---@field phase "open"|"closing"|"lingering"|"gone"
---@field owner eddy.SocketOwner
---@field private token number
---@field private changed eddy.Signal|false
---@field private is_abandoned? boolean
---@field private wrote_much boolean much has been written since the writer last let others run
---@field package is_counted boolean it is in `sending`
---@field package is_due boolean it is to be flushed as the turn ends
local Socket = {}
Socket.__index = Socket

---The sockets with output unsent, each of which keeps the process alive.
---@type table<eddy.Socket, boolean>
local sending, unsent_output = {}, Keepalive.new "io"

---@param self eddy.Socket
local function count_unsent(self)
  local counts = self.state.unsent > 0 and not lifecycle.reached.release
  if counts == self.is_counted then return end
  self.is_counted, sending[self] = counts, counts or nil
  unsent_output:add(counts and 1 or -1)
end

lifecycle.on("release", function()
  for socket in pairs(sending) do
    count_unsent(socket)
  end
end)

---Wakes the fibers that are in `wait`.
function Socket:notify()
  if self.changed then self.changed:notify() end
end

---Closes at once, and drops what is unsent.
---@param keep_descriptor? boolean the caller has taken it over, so the owner is not told
function Socket:destroy(keep_descriptor)
  if self.phase == "gone" then return end
  cell.unlisten(self.token)
  C.socket_free(self.handle, keep_descriptor or false)
  self.phase, self.state = "gone", GONE
  count_unsent(self)
  self:notify()
  if self.owner.on_gone and not keep_descriptor then self.owner:on_gone() end
end

---@package
function Socket:go_on_closing()
  local state = self.state
  C.socket_consume(self.handle, state.input_size)
  if state.unsent > 0 then return end
  if state.ended or self.phase == "lingering" and state.alarmed then return self:destroy() end
  if self.phase == "lingering" then return end
  self.phase = "lingering"
  C.socket_end(self.handle)
  C.socket_set_alarm(self.handle, LINGER_MS)
end

---@package
function Socket:on_notice()
  count_unsent(self)
  if self.phase ~= "open" then return self:go_on_closing() end
  if self.is_abandoned then return self:close() end
  if self.owner.on_change then self.owner:on_change() end
  self:notify()
end

---@param descriptor integer
---@param owner eddy.SocketOwner
---@param stall_ms number how long the peer may take no output; 0 for ever
---@param mode? integer an `enum socket_mode`
---@return eddy.Socket
function Socket.new(descriptor, owner, stall_ms, mode)
  local self = setmetatable(
    { phase = "open", owner = owner, changed = false, is_due = false, is_counted = false, wrote_much = false },
    Socket
  )
  self.token = cell.listen(function() self:on_notice() end)
  self.handle = C.socket_new(cell.handle, descriptor, mode or C.SOCKET_CONNECTED, stall_ms, self.token)
  self.state = C.socket_state(self.handle)
  return self
end

function Socket:flush()
  if self.phase == "gone" then return end
  C.socket_flush(self.handle)
  count_unsent(self)
end

---@type eddy.Socket[]
local due = {}

cell.on_turn_end(function()
  if #due == 0 then return end
  for _, socket in ipairs(due) do
    socket.is_due = false
    if socket.phase == "open" then socket:flush() end
  end
  due = {}
end)

---Lets the small writes of one turn share a system call.
function Socket:flush_soon()
  if self.state.unsent >= EAGER_BYTES then
    self.wrote_much = true
    return self:flush()
  end
  if not self.is_due then
    self.is_due, due[#due + 1] = true, self
  end
end

function Socket:close()
  if self.phase ~= "open" then return end
  self.phase = "closing"
  self:flush()
  self:notify()
  self:go_on_closing()
end

---As `close`, for a finalizer, which may run in the middle of any code.
function Socket:abandon()
  self.is_abandoned = true
  C.cell_post(cell.handle, self.token, 0, nil)
end

---@return boolean # whether writers should wait
function Socket:is_full() return self.state.unsent >= FULL_BYTES end

---@return boolean
function Socket:is_writable() return self.phase == "open" and self.state.error == 0 end

---Waits for any change. The caller keeps the process alive meanwhile.
---@param what string the call that the user made
function Socket:wait(what)
  self.changed = self.changed or wait.signal()
  self.changed:wait(what)
end

---@return string # why it cannot be used
function Socket:explain()
  if self.state.tls_fault ~= nil then return "TLS failed: " .. ffi.string(self.state.tls_fault) end
  return self.state.error ~= 0 and endpoint.explain(self.state.error) or "the connection is closed"
end

---@param what string the call that the user made
function Socket:raise_closed(what)
  error(rawset(errors.new("io", what .. ": " .. self:explain()), "socket", tostring(self)))
end

---Whether the error says only that this socket has closed, which is how a handler that writes for ever ends.
---@param err eddy.Error
---@return boolean
function Socket:caused(err) return rawget(err, "socket") == tostring(self) end

---Returns once there is room to write, and raises if there never will be.
---@param what string the call that the user made
function Socket:await_room(what)
  if self.wrote_much then
    self.wrote_much = false
    -- A peer that takes all at once would let the writer keep the cell for ever.
    if cell.turn_is_over() and fiber.can_wait() then wait.turn(what) end
  end
  while self:is_writable() and self:is_full() do
    self:wait(what)
  end
  if not self:is_writable() then self:raise_closed(what) end
end

return Socket
