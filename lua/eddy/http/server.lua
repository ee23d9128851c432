-- `http.server`: the declaration and its routes.
local Server = require "eddy.net.server"
local Site = require "eddy.http.site"
local access = require "eddy.http.access"
local cell = require "eddy.runtime.cell"
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local options = require "eddy.base.options"

---@class eddy.HttpServerOptions
---@field listen string|integer "HOST:PORT"; a host left out is 127.0.0.1
---@field routes table<string, (fun(request: eddy.HttpRequest): any)|eddy.Builtin> by "METHOD /path", "/path" or "*"
---@field scheduler? string|eddy.Scheduler whose cells serve the connections
---@field tls? { cert: string, key?: string } PEM files, which each reload reads again
---@field timeout? eddy.Duration for a handler to respond, after which it is cancelled and the answer is a 503
---@field origins? string|string[] other sites whose pages may use the routes
---@field time_limit? eddy.Duration|false for a handler to compute without waiting
---@field max_body? integer in bytes; default 16 MiB
---@field max_buffered? integer bytes of the bodies that are arriving or being handled, in all; default 256 MiB
---@field max_connections? integer default 65,536
---@field idle_timeout? eddy.Duration between requests; default 2 minutes
---@field read_timeout? eddy.Duration for a request to arrive, or a client to take any of a response; default 30 s

---A route that eddy serves itself, such as a WebSocket.
---@class eddy.Builtin
---@field handlers table<string, fun(request: eddy.HttpRequest, connection: eddy.Connection): any> by method
---@field rules eddy.AccessRules
---@field on_main? boolean
---@field is_open? fun(request: eddy.HttpRequest): boolean

---@class eddy.HttpServer: eddy.Server
---@field mount eddy.Mount
local HttpServer = { can_share = true }

---@return eddy.PortListener?
function HttpServer:open()
  self.mount = self:claim() --[[@as eddy.Mount]]
  self.mount.server = self
  self.site = Site.mount(self.mount, cell.is_main)
  return self.site.listener
end

function HttpServer:close()
  self.closed = true
  if self.site then self.site:unmount(self.mount) end
end

---@type eddy.Adopt
function HttpServer:adopt(...)
  if not self.site then self:open() end
  if self.closed then self:close() end
  self.site:adopt(...)
end

---Such as "http://127.0.0.1:8080".
---@return string
function HttpServer:url() return (self.settings.tls and "https://" or "http://") .. self:address() end

---@param self eddy.HttpServer
---@param key any
---@param target any
---@param routes eddy.Route[] gains those for this entry
local function add_routes(self, key, target, routes)
  local what, settings = self.what .. ": " .. tostring(key), self.settings
  local method, path = tostring(key):match "^([%u*-]*) *([/*][^%s?#]*)$"
  if not path or path:find "^%*." then
    errors.raise("invalid", '%s: a route is "METHOD /path", "/path" or "*"; got %s', self.what, errors.show(key))
  end
  if type(target) ~= "table" or not target.handlers then
    routes[#routes + 1] = {
      what = what,
      method = method ~= "" and method or "*",
      path = path,
      handler = options.argument(what, options.callable, target),
      rules = { origins = settings.origins },
      timeout = settings.timeout,
      kind = settings.handler_kind,
    }
    return
  end
  if method ~= "GET" and method ~= "" then errors.raise("invalid", "%s: a WebSocket or a feed needs a GET", what) end
  local rules = { origins = target.rules.origins or settings.origins, token = target.rules.token }
  for own_method, handler in pairs(target.handlers) do
    routes[#routes + 1] = access.guarded_route(what, own_method, path, rules, handler)
    local route = routes[#routes]
    route.on_main, route.is_open, route.kind = target.on_main, target.is_open, settings.handler_kind
  end
end

---@param name string
---@param given eddy.HttpServerOptions
---@return eddy.HttpServer
return function(name, given)
  local self = Server.new("server", name, given, {
    routes = options.table,
    timeout = options.interval,
    origins = access.check_origins,
    max_body = options.count,
    max_buffered = options.count,
    idle_timeout = options.interval,
    read_timeout = options.interval,
  }, HttpServer)
  local routes = {}
  for key, target in pairs(self.settings.routes or errors.raise("invalid", "%s needs routes", self.what)) do
    add_routes(self, key, target, routes)
  end
  table.sort(routes, function(one, other) return one.what .. one.method < other.what .. other.method end)
  self.settings.routes = routes
  return declarations.add(self.kind, name, self)
end
