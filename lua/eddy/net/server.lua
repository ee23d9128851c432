-- What declared TCP and HTTP servers have in common.
local Listener = require "eddy.net.listener"
local cell = require "eddy.runtime.cell"
local claims = require "eddy.net.claims"
local declarations = require "eddy.runtime.declarations"
local endpoint = require "eddy.net.endpoint"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local lifecycle = require "eddy.runtime.lifecycle"
local options = require "eddy.base.options"
local watchdog = require "eddy.runtime.watchdog"

local SCHEMA = {
  listen = endpoint.check,
  max_connections = options.count,
  scheduler = function(value) return require("eddy.runtime.scheduler").check(value) end,
  time_limit = watchdog.check,
  tls = function(value) return require("eddy.net.tls").check(value) end,
}

---@class eddy.Server: eddy.Declaration, eddy.ListenerService
---@field settings table its options, checked
---@field listener? eddy.PortListener on the main cell, once it has started
---@field closed? boolean
---@field site? eddy.Site
---@field can_share? boolean others may listen at its address too
---@field open fun(self: any): eddy.PortListener? begins to serve in this cell, or goes on with new settings
---@field close fun(self: any) in any cell: stops listening, and ends the connections once they are done with their work
local Server = {}

---@param kind string
---@param name string
---@param given any
---@param schema table<string, eddy.Check> its own options
---@param class table its `open`, `close` and `adopt`
---@return any # not yet added to the declarations
function Server.new(kind, name, given, schema, class)
  local what = declarations.claim(kind, name)
  for option, check in pairs(SCHEMA) do
    schema[option] = check
  end
  local settings = options.check(what, given, schema)
  if not settings.listen then errors.raise("invalid", '%s needs listen, such as "127.0.0.1:8080"', what) end
  settings.handler_kind = watchdog.kind(what, settings.time_limit)
  local self = { kind = kind, name = name, what = what, settings = settings }
  self.scheduler, self.max_connections = settings.scheduler, settings.max_connections
  return setmetatable(self, { __index = setmetatable(class, { __index = Server }) })
end

---@return eddy.Claim
function Server:claim()
  local settings = self.settings
  return {
    what = self.what,
    place = settings.listen,
    routes = settings.routes,
    settings = settings,
    scheduler = self.scheduler,
  }
end

function Server:validate()
  claims.validate(self:claim())
  if self.scheduler then require("eddy.runtime.scheduler").resolve(self.scheduler) end
end

function Server:launch()
  if lifecycle.reached.drain then return end
  local ok, listener = xpcall(self.open, errors.capture, self)
  if ok then
    self.listener = listener
  elseif declarations.immediate then
    error(listener)
  else
    lifecycle.abort(self.what .. " did not start", listener --[[@as eddy.Error]])
  end
end

---Where it listens, as "HOST:PORT". With a port of 0, only the main cell knows which one the system chose.
---@return string
function Server:address() return endpoint.format(self.listener and self.listener.bound or self.settings.listen) end

---@param other? eddy.Server
---@return boolean
function Server:has_place_of(other)
  return other ~= nil and endpoint.format(other.settings.listen) == endpoint.format(self.settings.listen)
end

---@param live? eddy.Server
function Server:prepare(live)
  if not self:has_place_of(live) then Listener.reserve(self.settings.listen, self.can_share) end
end

function Server:discard() Listener.cancel_reservations() end

---@param fresh eddy.Server
function Server:update(fresh)
  if self:has_place_of(fresh) and self.closed then return end
  if not self:has_place_of(fresh) then
    self:close()
    self.closed, self.listener, self.site = false, nil, nil
  end
  self.settings, self.scheduler, self.max_connections = fresh.settings, fresh.scheduler, fresh.max_connections
  if cell.is_main or self.site then self:launch() end
end

function Server:retire() self:close() end

---Stops listening. Work in progress finishes.
function Server:stop()
  fiber.require_handler "server:stop"
  self:close()
  if self.scheduler or not cell.is_main then Listener.close_elsewhere(self) end
end

return Server
