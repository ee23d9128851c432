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
---@field scheduler? string

---Raises unless all can be served at their one address.
---@param sharers eddy.Claim[]
function claims.check(sharers)
  local routes = {}
  for index, claim in ipairs(sharers) do
    if #sharers > 1 and (claim.scheduler or not claim.routes) then
      local reason = claim.routes and "has a scheduler" or "does not speak HTTP"
      local place, other = endpoint.format(claim.place), sharers[index % #sharers + 1]
      errors.raise("invalid", "%s %s, so it cannot share %s with %s", claim.what, reason, place, other.what)
    end
    if claim.routes then table.move(claim.routes, 1, #claim.routes, #routes + 1, routes) end
  end
  if routes[1] then require("eddy.http.router").new(routes) end
end

---@return eddy.Claim[]
local function declared()
  local found = {}
  for _, kind in ipairs { "server", "TCP server" } do
    for _, server in ipairs(declarations.fresh(kind)) do
      found[#found + 1] = server:claim()
    end
  end
  for _, loop in ipairs(declarations.fresh "loop") do
    for _, source in ipairs(require("eddy.stream.contract").leaves(loop.plan.options.from)) do
      if source.claim then found[#found + 1] = source.claim(loop.name) end
    end
  end
  return found
end

---Raises if the claim clashes with itself or with another of the app that is being declared.
---@param claim eddy.Claim
function claims.validate(claim)
  if declarations.immediate or claim.place.port == 0 then return claims.check { claim } end
  local sharers, place = {}, endpoint.format(claim.place)
  for _, other in ipairs(declared()) do
    local other_place = endpoint.format(other.place)
    if other_place == place then
      sharers[#sharers + 1] = other
    elseif endpoint.overlap(claim.place, other.place) then
      local text = "%s at %s and %s at %s need the same port; to share it, write one address in both"
      errors.raise("invalid", text, claim.what, place, other.what, other_place)
    end
  end
  claims.check(sharers)
end

return claims
