-- All that is served at one address. Servers, sources and served channels mount their routes on it, so they can share
-- a port, and a mount can be replaced while the listener and its connections stay open.
local Connection = require "eddy.http.connection"
local Listener = require "eddy.net.listener"
local Router = require "eddy.http.router"
local claims = require "eddy.net.claims"
local declarations = require "eddy.runtime.declarations"
local dispatch = require "eddy.http.dispatch"
local endpoint = require "eddy.net.endpoint"
local ffi = require "ffi"
local lifecycle = require "eddy.runtime.lifecycle"
local response = require "eddy.http.response"
local url = require "eddy.http.url"

---Where mounts differ, the largest value that any mount sets is used.
local DEFAULTS = {
  max_body = 16 * 1024 * 1024,
  max_buffered = 256 * 1024 * 1024,
  max_connections = 65536,
  idle_timeout = 120000,
  read_timeout = 30000,
}
local REFUSAL = response.head(503, "retry-after: 1\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")

---A later mount with the same `what` replaces it.
---@class eddy.Mount: eddy.Claim
---@field routes eddy.Route[]
---@field settings table `tls`, and any of the limits
---@field paused? boolean it does not keep the process alive; call `Site:review` after a change
---@field server? eddy.Server if it is one

---@class eddy.Site: eddy.ListenerService
---@field limits any `struct exchange_limits`
---@field connections table<eddy.Connection, boolean>
---@field tls? eddy.TlsIdentity
---@field closing boolean
---@field on_loopback boolean
---@field listener? eddy.PortListener
---@field service eddy.ListenerService the server that deals its connections to other cells, or else the site itself
---@field private key string
---@field private mounts eddy.Mount[] oldest first
---@field private router eddy.HttpRouter
local Site = {}
Site.__index = Site

---@type table<string, eddy.Site>
local sites = {}

claims.check_routes_with(Router.new)

---@param request eddy.HttpRequest
---@param connection eddy.Connection
function Site:serve(request, connection) return dispatch(self.router, request, connection) end

---@type eddy.Adopt
function Site:adopt(...) Connection.adopt(self, ...) end

---A reload mounts what is new before it removes the old, so where they clash the newer counts.
---@private
---@param mounts eddy.Mount[]
function Site:arrange(mounts)
  ---@type eddy.Route[], table<string, number>, any
  local routes, limits, service = {}, {}, self
  for _, mount in ipairs(mounts) do
    table.move(mount.routes, 1, #mount.routes, #routes + 1, routes)
    for name in pairs(DEFAULTS) do
      if mount.settings[name] then limits[name] = math.max(limits[name] or 0, mount.settings[name]) end
    end
    service, self.tls = mount.scheduler and mount.server or self, mount.settings.tls
  end
  self.router, self.mounts, self.service = Router.new(routes, true), mounts, service
  setmetatable(limits, { __index = DEFAULTS })
  self.limits.body_bytes, self.limits.idle_ms = math.min(limits.max_body, 2 ^ 30), limits.idle_timeout
  self.limits.buffered_bytes = math.max(limits.max_buffered, limits.max_body)
  self.limits.read_ms, service.max_connections = limits.read_timeout, limits.max_connections
  service.refusal = not self.tls and REFUSAL or nil
  self:review()
end

function Site:review()
  if not self.listener or self.closing then return end
  local is_needed = false
  for _, mount in ipairs(self.mounts) do
    is_needed = is_needed or not mount.paused
  end
  self.listener.service = self.service
  self.listener:set_needed(is_needed)
end

---@private
---@param is_dropped fun(mount: eddy.Mount): boolean
---@return eddy.Mount[]
function Site:mounts_without(is_dropped)
  local mounts = {}
  for _, mount in ipairs(self.mounts) do
    if not is_dropped(mount) then mounts[#mounts + 1] = mount end
  end
  return mounts
end

---Requests in progress finish; each connection then closes.
---@private
function Site:close()
  self.closing, sites[self.key] = true, nil
  if self.listener then self.listener:close() end
  for connection in pairs(self.connections) do
    connection:on_change()
    connection.socket:notify()
  end
end

---Raises if the routes clash with others, or the port cannot be had.
---@param mount eddy.Mount
---@param listens boolean false in a cell that only serves what the main one accepts
---@return eddy.Site
function Site.mount(mount, listens)
  local key = mount.place.port == 0 and mount.what or endpoint.format(mount.place)
  local self = sites[key]
    or setmetatable({
      key = key,
      what = mount.what,
      limits = ffi.new "struct exchange_limits",
      connections = {},
      mounts = {},
      closing = lifecycle.reached.drain or false,
      on_loopback = url.is_loopback(mount.place.host),
    }, Site)
  local mounts = self:mounts_without(function(other) return other.what == mount.what end)
  mounts[#mounts + 1] = mount
  -- An app's mounts have been checked together at its load, but a spec declares them one by one.
  if declarations.immediate then claims.check(mounts) end
  self:arrange(mounts)
  if listens and not self.listener then
    self.listener = Listener.open(mount.place, self.tls and "https" or "http", self.service)
  end
  sites[key] = self
  return self
end

---Does nothing if the mount has been replaced. The last one to go closes the site.
---@param mount eddy.Mount
function Site:unmount(mount)
  if self.closing then return end
  local mounts = self:mounts_without(function(other) return other == mount end)
  if mounts[1] then return self:arrange(mounts) end
  self:close()
end

lifecycle.on("drain", function()
  for _, site in pairs(sites) do
    Site.close(site)
  end
end)

return Site
