-- What an app wants of each port. Clashes are found among the declarations, so that they stop the app from loading, or
-- refuse a reload, before anything has changed.
local declarations = require "eddy.runtime.declarations"
local endpoint = require "eddy.net.endpoint"
local errors = require "eddy.base.errors"

local claims = {}

---@class eddy.Claim
---@field what string
---@field place eddy.Endpoint
---@field routes? eddy.Route[] without them, it is not HTTP
---@field settings { tls?: eddy.TlsIdentity }
---@field scheduler? string

---@type fun(routes: eddy.Route[])
local check_routes

---@param check fun(routes: eddy.Route[]) raises if two of them would take the same requests
function claims.check_routes_with(check) check_routes = check end

---Raises unless all can be served at their one address.
---@param sharers eddy.Claim[]
function claims.check(sharers)
  local routes = {}
  for index, claim in ipairs(sharers) do
    local other = sharers[index % #sharers + 1]
    local own_tls, other_tls = claim.settings.tls, other.settings.tls
    local reason = not claim.routes and "does not speak HTTP"
      or claim.scheduler and "has a scheduler"
      or own_tls and own_tls.name ~= (other_tls and other_tls.name) and "has a different tls option"
    if #sharers > 1 and reason then
      local place = endpoint.format(claim.place)
      errors.raise("invalid", "%s %s, so it cannot share %s with %s", claim.what, reason, place, other.what)
    end
    if claim.routes then table.move(claim.routes, 1, #claim.routes, #routes + 1, routes) end
  end
  if routes[1] then check_routes(routes) end
end

---The claims that each evaluation of the app has made so far.
---@type table<eddy.Catalogue, eddy.Claim[]>
local by_catalogue = setmetatable({}, { __mode = "k" })

---Raises if the claim clashes with itself or with an earlier claim of the app that is being declared.
---@param claim eddy.Claim
function claims.validate(claim)
  local catalogue = declarations.in_progress()
  if not catalogue or claim.place.port == 0 then return claims.check { claim } end
  by_catalogue[catalogue] = by_catalogue[catalogue] or {}
  table.insert(by_catalogue[catalogue], claim)
  local sharers, place = {}, endpoint.format(claim.place)
  for _, other in ipairs(by_catalogue[catalogue]) do
    local other_place = endpoint.format(other.place)
    if other_place == place then
      sharers[#sharers + 1] = other
    elseif endpoint.overlap(claim.place, other.place) then
      local text = "%s at %s and %s at %s need the same port; to share it, write one address in both"
      errors.raise("invalid", text, other.what, other_place, claim.what, place)
    end
  end
  claims.check(sharers)
end

return claims
