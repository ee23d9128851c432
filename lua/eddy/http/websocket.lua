-- WebSockets: the handshake, and the socket that a handler holds.
local access = require "eddy.http.access"
local bytes = require "eddy.base.bytes"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local fiber = require "eddy.runtime.fiber"
local headers = require "eddy.http.headers"
local options = require "eddy.base.options"
local response = require "eddy.http.response"
local Deque = require "eddy.base.deque"
local C = require("eddy.base.host").bind("net/socket", "net/websocket")

local websocket = {}

local HANDSHAKE_SALT = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
local NORMAL, GOING_AWAY, HANDLER_FAILED = 1000, 1001, 1011
local MOST_UNREAD_BYTES, MESSAGE_OVERHEAD, MOST_REASON_BYTES = 256 * 1024, 64, 123

---@class eddy.WebSocket: eddy.SocketOwner
---@field request eddy.HttpRequest the one that opened it
---@field protocol? string the subprotocol that was agreed
---@field socket eddy.Socket
---@field outlasts_drain? boolean its handler decides when to close it; no new message is taken in meanwhile
---@field private site eddy.Site
---@field package handle ffi.cdata*|false false once it is closed
---@field private unread eddy.Deque each message's text, then whether it is binary
---@field private unread_bytes integer
---@field private pinged boolean and nothing has come since
local WebSocket = {}
WebSocket.__index = WebSocket

---@private
function WebSocket:let_go()
  C.websocket_free(self.handle)
  self.handle = false
  self.socket:close()
end

-- The other codes are reserved, and a peer treats them as a protocol error.
local is_close_code = options.satisfying("1000 to 1003, 1007 to 1014, or 3000 to 4999", function(code)
  if not options.count(code) then return false end
  return code >= 1000 and code <= 1003 or code >= 1007 and code <= 1014 or code >= 3000 and code <= 4999
end)

---Messages that have already come can still be received.
---@param code? integer default 1000
---@param reason? string at most 123 bytes
function WebSocket:close(code, reason)
  errors.require_colon(self, WebSocket, "socket:close")
  code, reason = code or NORMAL, options.argument("socket:close: the reason", options.string, reason or "")
  options.argument("socket:close: the code", is_close_code, code)
  if #reason > MOST_REASON_BYTES or not bytes.is_utf8(reason) then
    errors.raise("invalid", "socket:close: the reason must be UTF-8 text of at most 123 bytes")
  end
  if not self.handle then return end
  C.websocket_close(self.handle, code, reason, #reason)
  self:let_go()
end

---@private
function WebSocket:read()
  local is_open = C.websocket_read(self.handle)
  while true do
    local message = C.websocket_take(self.handle)
    if message == nil then break end
    if not self.site.closing then
      local text = ffi.string(message + 1, message.size)
      self.unread:push(text)
      self.unread:push(message.kind == C.WEBSOCKET_BINARY)
      self.unread_bytes = self.unread_bytes + #text + MESSAGE_OVERHEAD
    end
  end
  if not is_open then return self:let_go() end
  self.socket:flush_soon()
end

---A peer that is silent is pinged, and dropped if it stays so.
---@private
function WebSocket:probe()
  if self.pinged then return self:close(GOING_AWAY, "no answer to a ping") end
  self.pinged = true
  C.websocket_send(self.handle, C.WEBSOCKET_PING, nil, 0)
  C.socket_set_alarm(self.socket.handle, self.site.limits.read_ms)
  self.socket:flush_soon()
end

function WebSocket:on_change()
  if not self.handle then return end
  local socket = self.socket
  local state = socket.state
  if self.site.closing and not self.outlasts_drain then return self:close(GOING_AWAY) end
  if state.input_size > 0 then
    self.pinged = false
    C.socket_set_alarm(socket.handle, self.site.limits.read_ms)
    -- Input waits for a handler that is behind, and for a peer that does not take the answers to its pings.
    if self.unread_bytes < MOST_UNREAD_BYTES and not socket:is_full() then self:read() end
  end
  if not self.handle then return end
  if state.error ~= 0 or state.ended and state.input_size == 0 then return self:let_go() end
  if state.alarmed then self:probe() end
end

---Waits for the next message; nil once the socket has closed.
---@return string? message
---@return boolean? is_binary
function WebSocket:receive()
  errors.require_colon(self, WebSocket, "socket:receive")
  while self.unread.count == 0 do
    self:on_change()
    if self.unread.count > 0 then break end
    if not self.handle then return nil end
    self.socket:wait "socket:receive"
  end
  local text = self.unread:pop()
  self.unread_bytes = self.unread_bytes - #text - MESSAGE_OVERHEAD
  return text, self.unread:pop()
end

---@return fun(): string?, boolean?
function WebSocket:messages()
  errors.require_colon(self, WebSocket, "socket:messages")
  return function() return self:receive() end
end

---Waits only while the peer is 256 KiB behind. Raises `io` once the socket has closed.
---@param value any a string goes as text, or as binary if it is not UTF-8; any other value as JSON
---@param is_binary? boolean
function WebSocket:send(value, is_binary)
  errors.require_colon(self, WebSocket, "socket:send")
  fiber.require_handler "socket:send"
  if value == nil then errors.raise("invalid", "socket:send needs a message; got nil") end
  local text = headers.body(value)
  is_binary = is_binary or text == value and not bytes.is_utf8(text)
  self.socket:await_room "socket:send"
  C.websocket_send(self.handle, is_binary and C.WEBSOCKET_BINARY or C.WEBSOCKET_TEXT, text, #text)
  self.socket:flush_soon()
end

---@return boolean
function WebSocket:is_open()
  errors.require_colon(self, WebSocket, "socket:is_open")
  return self.handle ~= false
end

local header = ffi.new("char[?]", C.WEBSOCKET_MOST_HEADER_BYTES)

---The bytes of a message, for writing to many connections.
---@param text string UTF-8
---@return string
function websocket.frame(text) return ffi.string(header, C.websocket_header(header, C.WEBSOCKET_TEXT, #text)) .. text end

---@param request eddy.HttpRequest
---@param connection eddy.Connection
---@return boolean
function websocket.is_asked(request, connection)
  return connection.incoming.upgrades
    and request.method == "GET"
    and (request.headers.upgrade or ""):lower() == "websocket"
end

---@param request eddy.HttpRequest
---@param known? string[]
---@return string?
local function choose_protocol(request, known)
  for offered in (request.headers["sec-websocket-protocol"] or ""):gmatch "[^, ]+" do
    for _, protocol in ipairs(known or {}) do
      if protocol == offered then return protocol end
    end
  end
end

local NOT_ASKED =
  response.plain(426, "this takes WebSockets of version 13", "upgrade: websocket\r\nsec-websocket-version: 13\r\n")

---Shakes hands and runs the handler.
---@param request eddy.HttpRequest
---@param connection eddy.Connection
---@param handler fun(socket: eddy.WebSocket, request: eddy.HttpRequest)
---@param settings eddy.WebSocketOptions
---@return eddy.Response? refusal
function websocket.serve(request, connection, handler, settings)
  if not websocket.is_asked(request, connection) or request.headers["sec-websocket-version"] ~= "13" then
    return NOT_ASKED
  end
  local key = request.headers["sec-websocket-key"] or ""
  if #key ~= 24 then return response.plain(400, "sec-websocket-key must be 16 bytes in base64") end
  local socket, site = connection.socket, connection.site
  local self = setmetatable({
    request = request,
    protocol = choose_protocol(request, settings.protocols),
    socket = socket,
    site = site,
    unread = Deque.new(),
    unread_bytes = 0,
    pinged = false,
  }, WebSocket)
  local proof = bytes.base64(require("eddy.base.crypto").digest("SHA1", key .. HANDSHAKE_SALT))
  local lines = headers.format({ ["sec-websocket-accept"] = proof, ["sec-websocket-protocol"] = self.protocol }, "")
  connection:upgrade("upgrade: websocket\r\nconnection: upgrade\r\n" .. lines, self)
  local most_bytes = settings.max_message or tonumber(site.limits.body_bytes) --[[@as integer]]
  local most_buffered = math.max(most_bytes, tonumber(site.limits.buffered_bytes) --[[@as integer]])
  self.handle = C.websocket_new(socket.handle, most_bytes, most_buffered)
  C.socket_set_alarm(socket.handle, site.limits.read_ms)
  self:on_change()
  -- An open socket is no work in hand, so a handler that only sleeps and sends does not hold a drain up.
  connection.working:set(false)
  local ok, err = xpcall(handler, errors.capture, self, request)
  self:close(ok and NORMAL or HANDLER_FAILED)
  if not ok then error(err) end
end

---@class eddy.WebSocketOptions
---@field origins? string|string[] other sites whose pages may open it
---@field token? string required as a bearer token, or as `?access_token=`
---@field protocols? string[] the subprotocols that it speaks
---@field max_message? integer in bytes; default: the server's `max_body`

local SCHEMA =
  { origins = access.check_origins, token = access.check_token, protocols = options.list, max_message = options.count }

---@param handler fun(socket: eddy.WebSocket, request: eddy.HttpRequest)
---@param given? eddy.WebSocketOptions
---@return eddy.Builtin
function websocket.route(handler, given)
  options.argument("http.websocket: the handler", options.callable, handler)
  local settings = options.check("http.websocket", given, SCHEMA)
  local function serve(request, connection) return websocket.serve(request, connection, handler, settings) end
  return { handlers = { GET = serve }, rules = settings }
end

return websocket
