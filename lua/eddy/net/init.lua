-- `eddy.net`: TCP clients and servers.
local Keepalive = require "eddy.runtime.keepalive"
local Listener = require "eddy.net.listener"
local Server = require "eddy.net.server"
local Stream = require "eddy.net.stream"
local cell = require "eddy.runtime.cell"
local declarations = require "eddy.runtime.declarations"
local endpoint = require "eddy.net.endpoint"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local fiber = require "eddy.runtime.fiber"
local guard = require "eddy.runtime.guard"
local lifecycle = require "eddy.runtime.lifecycle"
local options = require "eddy.base.options"
local wait = require "eddy.runtime.wait"
local C = require("eddy.base.host").bind()

local net = {}

local CONNECT_MS = 30000

---@param state any
---@return boolean
local function has_answer(state) return state.mode == C.SOCKET_CONNECTED or state.error ~= 0 end

---@param address ffi.cdata*
---@param port integer
---@param timeout_ms? number
---@return eddy.Stream? stream
---@return integer? code why there is none
local function connect_to(address, port, timeout_ms)
  local descriptor = C.tcp_connect(address, port)
  if descriptor < 0 then return nil, descriptor end
  local stream = Stream.new(descriptor, "io", timeout_ms, C.SOCKET_CONNECTING)
  local ok, err = pcall(stream.await, stream, "net.connect", timeout_ms or CONNECT_MS, has_answer)
  local state = stream.socket.state
  if ok and state.mode == C.SOCKET_CONNECTED then
    stream.peer = endpoint.format(endpoint.of(descriptor, true))
    return stream
  end
  local code = state.error
  stream.socket:destroy()
  if not ok then error(err) end
  return nil, code
end

---@param _ number
---@param addresses ffi.cdata*
local function free_addresses(_, addresses) C.tcp_free_addresses(addresses) end

---@param state any
---@return boolean
local function has_shaken_hands(state) return not state.is_handshaking or state.error ~= 0 end

---@param stream eddy.Stream
---@param context ffi.cdata*
---@param place eddy.Endpoint
---@return eddy.Stream
local function secure(stream, context, place)
  local socket = stream.socket
  C.socket_use_tls(socket.handle, C.tls_session_new(context, place.host))
  local ok, err = pcall(stream.await, stream, "net.connect", stream.timeout_ms or CONNECT_MS, has_shaken_hands)
  if ok and not socket.state.is_handshaking then return stream end
  local reason = socket:explain()
  socket:destroy()
  if not ok then error(err) end
  return errors.raise("io", "cannot connect to %s: %s", endpoint.format(place), reason)
end

---@class eddy.ConnectOptions
---@field timeout? eddy.Duration for connecting (default 30 s), and for each read (default: none)
---@field tls? boolean the server's certificate and name are then verified
---@field ca_file? string the certificates to trust; default: `SSL_CERT_FILE`, else the system's
---@field cert_file? string a PEM file with the certificate to present
---@field key_file? string a PEM file with its key; default: `cert_file`

local CONNECT_SCHEMA = {
  timeout = options.interval,
  tls = options.boolean,
  ca_file = options.name,
  cert_file = options.name,
  key_file = options.name,
}

---Tries each of the host's addresses in turn.
---@param address string|integer "HOST:PORT"; a host left out is 127.0.0.1
---@param given? eddy.ConnectOptions
---@return eddy.Stream
function net.connect(address, given)
  local place = options.argument("net.connect: the address", endpoint.check, address)
  local settings = options.check("net.connect", given, CONNECT_SCHEMA)
  if not settings.tls and (settings.ca_file or settings.cert_file or settings.key_file) then
    errors.raise("invalid", "net.connect: ca_file, cert_file and key_file need tls = true")
  end
  local context = settings.tls and require("eddy.net.tls").client_context(settings)
  local function look_up(token) C.tcp_look_up(cell.handle, place.host, token) end
  local status, found = wait.notice("net.connect", look_up, free_addresses)
  local addresses = ffi.gc(ffi.cast("struct addrinfo *", found), C.tcp_free_addresses)
  ---@type any, eddy.Stream?, integer?
  local each, stream, code = addresses, nil, status
  while each ~= nil and not stream do
    stream, code = connect_to(each, place.port, settings.timeout)
    each = C.tcp_next_address(each)
  end
  C.tcp_free_addresses(ffi.gc(addresses, nil))
  if stream and context then return secure(stream, context, place) end
  return stream or errors.raise("io", "cannot connect to %s: %s", endpoint.format(place), endpoint.explain(code or 0))
end

---@class eddy.TcpServer: eddy.Server
---@field streams table<eddy.Stream, boolean>
local TcpServer = {}

local handlers = Keepalive.new "work"

---@return eddy.PortListener
function TcpServer:open()
  return self.listener or Listener.open(self.settings.listen, self.settings.tls and "tls" or "tcp", self)
end

function TcpServer:close()
  self.closed = true
  if self.listener then self.listener:close() end
  for stream in pairs(self.streams) do
    stream.input_closed = true
    stream.socket:notify()
  end
end

---@param self eddy.TcpServer
---@param stream eddy.Stream
local function serve(self, stream)
  handlers:add(1)
  local ok, err = xpcall(self.settings.handler, errors.capture, stream)
  handlers:add(-1)
  self.streams[stream] = nil
  stream:close()
  err = not ok and errors.capture(err)
  if err and not stream.socket:caused(err) then guard.report(self.what .. ": the handler failed", err) end
end

---@type eddy.Adopt
function TcpServer:adopt(descriptor, id)
  local stream = Stream.new(descriptor, "service", self.settings.timeout)
  if self.settings.tls then
    C.socket_use_tls(stream.socket.handle, require("eddy.net.tls").accept(self.settings.tls))
  end
  stream.socket.owner = { on_gone = function() Listener.release(id) end }
  self.streams[stream], stream.input_closed = true, self.closed or false
  fiber.set_kind(fiber.spawn(serve, self, stream), self.settings.handler_kind)
end

lifecycle.on("drain", function()
  for _, server in pairs(declarations.all "TCP server") do
    server:close()
  end
end)

---@class eddy.TcpServerOptions
---@field listen string|integer "HOST:PORT"; a host left out is 127.0.0.1
---@field handler fun(stream: eddy.Stream) runs for each connection, which is closed when it ends
---@field tls? { cert: string, key?: string } PEM files, which each reload reads again
---@field timeout? eddy.Duration for each read
---@field max_connections? integer default 65,536
---@field scheduler? string|eddy.Scheduler
---@field time_limit? eddy.Duration|false

---@param name string
---@param given eddy.TcpServerOptions
---@return eddy.Server
function net.server(name, given)
  local schema = { handler = options.callable, timeout = options.interval }
  local self = Server.new("TCP server", name, given, schema, TcpServer)
  if not self.settings.handler then errors.raise("invalid", "%s needs a handler", self.what) end
  self.streams = {}
  return declarations.add(self.kind, name, self)
end

return net
