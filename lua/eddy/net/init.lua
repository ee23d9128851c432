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

---Tries each of the host's addresses in turn.
---@param address string|integer "HOST:PORT"; a host left out is 127.0.0.1
---@param given? { timeout?: eddy.Duration } for connecting (default 30 s), and for each read (default: none)
---@return eddy.Stream
function net.connect(address, given)
  local place = options.argument("net.connect: the address", endpoint.check, address)
  local timeout_ms = options.check("net.connect", given, { timeout = options.interval }).timeout
  local function look_up(token) C.tcp_look_up(cell.handle, place.host, token) end
  local status, found = wait.notice("net.connect", look_up, free_addresses)
  local addresses = ffi.gc(ffi.cast("struct addrinfo *", found), C.tcp_free_addresses)
  ---@type any, eddy.Stream?, integer?
  local each, stream, code = addresses, nil, status
  while each ~= nil and not stream do
    stream, code = connect_to(each, place.port, timeout_ms)
    each = C.tcp_next_address(each)
  end
  C.tcp_free_addresses(ffi.gc(addresses, nil))
  return stream or errors.raise("io", "cannot connect to %s: %s", endpoint.format(place), endpoint.explain(code or 0))
end

---@class eddy.TcpServer: eddy.Server
---@field streams table<eddy.Stream, boolean>
local TcpServer = {}

local handlers = Keepalive.new "work"

---@return eddy.PortListener
function TcpServer:open() return self.listener or Listener.open(self.settings.listen, "tcp", self) end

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
