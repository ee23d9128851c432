-- One client of an HTTP server: reads its requests one at a time, and writes their responses.
--
-- One fiber at a time takes the cell's ready connections and runs their handlers itself. When a handler waits it keeps
-- that fiber, and a new one takes over.
local Deque = require "eddy.base.deque"
local Keepalive = require "eddy.runtime.keepalive"
local Listener = require "eddy.net.listener"
local Request = require "eddy.http.request"
local Socket = require "eddy.net.socket"
local cell = require "eddy.runtime.cell"
local endpoint = require "eddy.net.endpoint"
local ffi = require "ffi"
local fiber = require "eddy.runtime.fiber"
local options = require "eddy.base.options"
local response = require "eddy.http.response"
local C = require("eddy.base.host").bind("net/exchange", "net/client")

local string_at = ffi.string

local METHODS = setmetatable({}, {
  __index = function(names, number) return rawset(names, number, string_at(C.exchange_method_name(number)))[number] end,
})

---@class eddy.Connection: eddy.SocketOwner
---@field site eddy.Site
---@field socket eddy.Socket
---@field incoming any `struct exchange_request`; good until the response has been written
---@field extra_lines string header lines to add to this response
---@field upgraded eddy.SocketOwner|false the owner of the socket after a 101 response
---@field deferred boolean the response will come from `respond_late`, which saves the handler a wait
---@field streaming boolean a response has begun and not ended
---@field working eddy.Keepalive held during a request; a handler that may never end releases it
---@field private exchange ffi.cdata*|false
---@field private listener_id integer
---@field private peer eddy.Endpoint
---@field private state "idle"|"ready"|"busy"
local Connection = {}
Connection.__index = Connection

local ready = Deque.new()
---@type eddy.Fiber|false
local runner = false
local run

---@private
function Connection:schedule()
  if self.state ~= "idle" then return end
  self.state = "ready"
  ready:push(self)
  runner = runner or fiber.spawn(run)
end

function Connection:on_change()
  if self.upgraded then return self.upgraded:on_change() end
  self:schedule()
end

---@private
function Connection:free_exchange()
  if self.exchange then C.exchange_free(self.exchange) end
  self.exchange = false
end

function Connection:on_gone()
  self:free_exchange()
  self.site.connections[self] = nil
  Listener.release(self.listener_id)
end

---@param site eddy.Site
---@param descriptor integer
---@param listener_id integer
---@param input? string what another cell has read from it
---@param output? string what that cell has yet to send
---@param session? number the address of its TLS session there, or 0
function Connection.adopt(site, descriptor, listener_id, input, output, session)
  local self = setmetatable({
    site = site,
    listener_id = listener_id,
    peer = endpoint.of(descriptor, true),
    state = "idle",
    working = Keepalive.new "work",
    extra_lines = "",
    upgraded = false,
    streaming = false,
    deferred = false,
  }, Connection)
  self.socket = Socket.new(descriptor, self, site.limits.read_ms)
  self.exchange = C.exchange_new(self.socket.handle, site.limits)
  self.incoming, site.connections[self] = C.exchange_request(self.exchange), true
  if input then
    C.socket_add_input(self.socket.handle, input, #input)
    C.socket_write(self.socket.handle, output, #output)
    if session ~= 0 then C.socket_use_tls(self.socket.handle, ffi.cast("void *", session)) end
  elseif site.tls then
    C.socket_use_tls(self.socket.handle, require("eddy.net.tls").accept(site.tls))
  end
  if input or site.closing then self:schedule() end
end

---Has the main cell serve this request, and the connection's later ones.
---@param request eddy.HttpRequest
function Connection:move_to_main(request)
  local given, state = request.headers, self.socket.state
  given.expect = nil
  local text = ("%s %s%s HTTP/1.%d\r\n%scontent-length: %d\r\n\r\n"):format(
    request.method,
    request.path,
    request[true]:match "^[^\n]*",
    self.incoming.is_http_1_0 and 0 or 1,
    require("eddy.http.headers").format(given, ""),
    #request.body
  )
  local input = text .. request.body .. string_at(state.input, state.input_size)
  local session = tonumber(ffi.cast("uintptr_t", C.socket_take_tls(self.socket.handle)))
  local descriptor, output = state.descriptor, string_at(C.socket_unsent(self.socket.handle), state.unsent)
  self.socket:destroy(true)
  self:free_exchange()
  self.site.connections[self] = nil
  Listener.pass(0, self.site.service, descriptor, self.listener_id, input, output, session)
end

---@private
---@param head string
---@return string
function Connection:complete_head(head)
  if self.site.closing then self.incoming.keeps_alive = false end
  if self.extra_lines == "" then return head end
  head, self.extra_lines = head .. self.extra_lines, ""
  return head
end

---@private
function Connection:end_response()
  local socket = self.socket
  if not self.incoming.keeps_alive then return socket:close() end
  if socket.state.input_size > 0 then return socket:flush_soon() end
  socket:flush()
end

---@param head string
---@param body string|false false if the status allows none
function Connection:respond(head, body)
  head = self:complete_head(head)
  if body then
    C.exchange_respond(self.exchange, head, #head, body, #body)
  else
    C.exchange_respond_bare(self.exchange, head, #head)
  end
  self:end_response()
end

---For a response that is streaming, on a socket that is open. It does not flush.
---@param data string not empty
function Connection:write_chunk(data) C.exchange_write_chunk(self.exchange, data, #data) end

---@return boolean # whether the request in hand is a HEAD
function Connection:is_head() return METHODS[self.incoming.method] == "HEAD" end

---If the writer raises, `streaming` stays set.
---@param head string
---@param writer eddy.BodyWriter
function Connection:stream(head, writer)
  local socket, has_ended = self.socket, false
  head, self.streaming = self:complete_head(head), true
  C.exchange_begin_stream(self.exchange, head, #head)
  socket:flush_soon()
  if not self:is_head() then
    writer(function(data)
      options.argument("what a response writes", options.string, data)
      socket:await_room "writing a response"
      if has_ended then socket:raise_closed "writing a response" end
      if #data > 0 then self:write_chunk(data) end
      socket:flush_soon()
    end)
  end
  self.streaming, has_ended = false, true
  if socket.phase ~= "open" then return end
  C.exchange_write_chunk(self.exchange, nil, 0)
  self:end_response()
end

---Answers 101, and leaves the socket to `owner`, who closes it.
---@param lines string header lines
---@param owner eddy.SocketOwner
function Connection:upgrade(lines, owner)
  local head = response.head(101, lines)
  self.incoming.keeps_alive = true
  C.exchange_respond_bare(self.exchange, head, #head)
  self:free_exchange()
  self.upgraded = owner
  self.socket:flush_soon()
end

---@private
---@return eddy.HttpRequest
function Connection:take_request()
  local incoming = self.incoming
  local path_size = incoming.path_size
  return setmetatable({
    method = METHODS[incoming.method],
    path = string_at(incoming.head, path_size),
    [true] = string_at(incoming.head + path_size, incoming.head_size - path_size),
    body = string_at(incoming.body, incoming.body_size),
    peer = self.peer.host,
  }, Request)
end

---The virtual clock stands still for a client, unless this same process is handling its request.
---@private
---@param is_handled boolean
function Connection:tell_own_client(is_handled)
  -- A listener on all IPv6 addresses sees IPv4 ones with this prefix.
  C.transfer_mark_in_process((self.peer.host:gsub("^::ffff:", "")), self.peer.port, is_handled)
end

---@private
function Connection:end_request()
  if cell.is_virtual then self:tell_own_client(false) end
  self.state = "idle"
  self.working:set(false)
  local state = self.socket.state
  if state.input_size > 0 or state.ended then self:schedule() end
end

---For a request whose handler has set `deferred` and returned. It neither waits nor raises.
---@param head string
---@param body string
function Connection:respond_late(head, body)
  self.deferred = false
  self:respond(head, body)
  self:end_request()
end

---@private
function Connection:step()
  local socket = self.socket
  self.state = "idle"
  if socket.phase ~= "open" then return end
  -- A client that sends requests and reads no responses must not fill the memory.
  if socket:is_full() then return socket:flush() end
  local progress = C.exchange_read(self.exchange)
  if progress == C.EXCHANGE_WHOLE then
    self.state = "busy"
    self.working:set(true)
    if cell.is_virtual then self:tell_own_client(true) end
    self.site:serve(self:take_request(), self)
    if not self.deferred then self:end_request() end
  elseif progress >= 400 then
    local refusal = progress == 503 and response.UNAVAILABLE or response.plain(progress)
    self:respond(refusal.head, refusal.body --[[@as string]])
  elseif progress == C.EXCHANGE_OVER or self.site.closing then
    socket:close()
  else
    socket:flush()
  end
end

local function hand_over() runner = ready.count > 0 and fiber.spawn(run) end

function run()
  local self = fiber.current --[[@as eddy.Fiber]]
  fiber.on_next_wait(self, hand_over)
  while ready.count > 0 do
    Connection.step(ready:pop())
    if runner ~= self then return end
    if cell.turn_is_over() then break end
  end
  hand_over()
end

return Connection
