-- Listening ports. The main cell accepts, counts the connections, and deals them to the cells of a scheduler.
local Keepalive = require "eddy.runtime.keepalive"
local cell = require "eddy.runtime.cell"
local declarations = require "eddy.runtime.declarations"
local endpoint = require "eddy.net.endpoint"
local errors = require "eddy.base.errors"
local lifecycle = require "eddy.runtime.lifecycle"
local C = require("eddy.base.host").bind "net/socket"

local MOST_AT_ONCE, REST_MS = 128, 100

---Takes a connection over, and calls `Listener.release(id)` once it is gone.
---@alias eddy.Adopt fun(self: any, descriptor: integer, id: integer, ...: any)

---@class eddy.ListenerService
---@field what string names it in messages
---@field adopt eddy.Adopt
---@field max_connections? integer default 65,536
---@field refusal? string what a client past that limit is sent
---@field scheduler? string with it, the `adopt` of the declaration of this `kind` and `name` is called in each cell
---@field kind? string
---@field name? string

---@class eddy.PortListener
---@field bound eddy.Endpoint with the port that the system chose
---@field service eddy.ListenerService
---@field package key string the address that was asked for
---@field package scheme string
---@field private id integer
---@field package connections integer
---@field private keepalive eddy.Keepalive
---@field private dealt integer
---@field private socket ffi.cdata*|false
---@field private token number
local Listener = {}
Listener.__index = Listener

---@type table<integer, eddy.PortListener>
local open, last_id = {}, 0

---@param id integer
local function count_gone(id)
  if open[id] then open[id].connections = open[id].connections - 1 end
end

-- Mail loads the message codec, which a server on one cell has no use for.
local send_gone, send_connection, send_close
local function connect_cells()
  if send_gone then return end
  local mail = require "eddy.runtime.mail"
  send_gone = mail.route("eddy.net.listener#gone", function(_, id) count_gone(id) end)
  send_close = mail.route("eddy.net.listener#close", function(_, kind, name) declarations.find(kind, name):close() end)
  send_connection = mail.route("eddy.net.listener#connection", function(_, kind, name, descriptor, ...)
    local server = declarations.find(kind, name)
    if server then return server:adopt(descriptor, ...) end
    -- A reload has removed it meanwhile.
    C.tcp_turn_away(descriptor, "", 0)
    Listener.release((...))
  end)
end
if not cell.is_main then connect_cells() end

---From any cell: tells the listener with this id that one of its connections has closed.
---@param id integer
function Listener.release(id)
  if cell.is_main then return count_gone(id) end
  send_gone(0, id)
end

---Has the same declaration in another cell adopt a connection.
---@param to integer the cell's id
---@param service eddy.ListenerService
---@param ... any as for `adopt`
function Listener.pass(to, service, ...)
  connect_cells()
  send_connection(to, service.kind, service.name, ...)
end

---@param server eddy.Server
function Listener.close_elsewhere(server)
  connect_cells()
  if not cell.is_main then send_close(0, server.kind, server.name) end
  for _, id in ipairs(cell.others()) do
    send_close(id, server.kind, server.name)
  end
end

---@package
---@param message string
function Listener:warn(message)
  require("eddy.runtime.report").error(self.service.what, errors.bare("full", message), "warn")
end

---@package
---@param descriptor integer
function Listener:admit(descriptor)
  local service = self.service
  if self.connections >= (service.max_connections or 65536) then
    C.tcp_turn_away(descriptor, service.refusal or "", #(service.refusal or ""))
    return self:warn(("a client was turned away, as %d are connected (max_connections)"):format(self.connections))
  end
  self.connections, self.dealt = self.connections + 1, self.dealt + 1
  local scheduler = service.scheduler and require("eddy.runtime.scheduler").resolve(service.scheduler)
  local to = scheduler and scheduler:lane(self.dealt % scheduler.lanes) or 0
  if to == 0 then return service:adopt(descriptor, self.id) end
  Listener.pass(to, service, descriptor, self.id)
end

---@package
function Listener:accept()
  for _ = 1, MOST_AT_ONCE do
    local descriptor = C.tcp_accept(C.socket_state(self.socket).descriptor)
    if descriptor == 0 then return end
    if descriptor < 0 then
      C.socket_rest(self.socket, REST_MS)
      return self:warn("new clients must wait: " .. endpoint.explain(descriptor))
    end
    self:admit(descriptor)
  end
end

---Descriptors that listen already, by address.
---@type table<string, integer>
local reserved = {}

---@param place eddy.Endpoint
---@return integer descriptor
local function listen(place)
  local key = endpoint.format(place)
  local descriptor = reserved[key] or C.tcp_listen(place.host, place.port)
  reserved[key] = nil
  if descriptor < 0 then errors.raise("io", "cannot listen on %s: %s", key, endpoint.explain(descriptor)) end
  return descriptor
end

---Takes the port for a later `open`, so that a reload which needs one that is taken can still be refused.
---@param place eddy.Endpoint
---@param can_share? boolean a port on which this process already serves HTTP will do
function Listener.reserve(place, can_share)
  for _, other in pairs(open) do
    if can_share and other.scheme:find "^http" and other.key == endpoint.format(place) then return end
  end
  if place.port > 0 then reserved[endpoint.format(place)] = listen(place) end
end

function Listener.cancel_reservations()
  for key, descriptor in pairs(reserved) do
    C.tcp_turn_away(descriptor, "", 0)
    reserved[key] = nil
  end
end

---Raises `io` if the port cannot be had.
---@param place eddy.Endpoint
---@param scheme string for the log, such as "http"
---@param service eddy.ListenerService
---@return eddy.PortListener
function Listener.open(place, scheme, service)
  local descriptor = listen(place)
  last_id = last_id + 1
  local self = setmetatable(
    { id = last_id, service = service, connections = 0, dealt = 0, keepalive = Keepalive.new "service" },
    Listener
  )
  self.bound, self.token = endpoint.of(descriptor, false), cell.listen(function() self:accept() end)
  self.socket = C.socket_new(cell.handle, descriptor, C.SOCKET_LISTENING, 0, self.token)
  open[self.id], self.key, self.scheme = self, endpoint.format(place), scheme
  self:set_needed(true)
  if not declarations.immediate then
    require("eddy.runtime.log").info(
      ("%s listens on %s://%s"):format(service.what, scheme, endpoint.format(self.bound))
    )
  end
  return self
end

---@param keeps_alive boolean whether the process goes on for its sake
function Listener:set_needed(keeps_alive) self.keepalive:set(keeps_alive) end

---Where this process listened until its shutdown.
---@type eddy.Endpoint[]
local drained = {}

---Whether nobody answers at a loopback address because this process is shutting down. Only the main cell knows.
---@param place eddy.Endpoint
---@return boolean
function Listener.has_drained(place)
  for _, bound in ipairs(drained) do
    if endpoint.overlap(bound, place) then return true end
  end
  return false
end

---The connections that it has accepted go on.
function Listener:close()
  if not self.socket then return end
  cell.unlisten(self.token)
  C.socket_free(self.socket, false)
  self.socket, open[self.id] = false, nil
  if lifecycle.reached.drain then table.insert(drained, self.bound) end
  self:set_needed(false)
end

return Listener
