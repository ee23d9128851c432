-- Who may use a route: which web pages, and with which token.
local headers = require "eddy.http.headers"
local invocation = require "eddy.runtime.invocation"
local options = require "eddy.base.options"
local response = require "eddy.http.response"
local url = require "eddy.http.url"

local access = {}

---@class eddy.AccessRules
---@field origins? table<string, boolean> those of other sites' pages that are let in; "*" for all
---@field token? string

---@type eddy.Check
function access.check_origins(value)
  local origins = {}
  for _, origin in ipairs(options.list(value) or { value }) do
    origin = type(origin) == "string" and (origin == "*" and "*" or origin:lower():match "^([%w+.-]+://[^/%c ]+)/?$")
    if not origin then return nil, 'a list of origins such as "https://example.com", or "*"' end
    origins[origin] = true
  end
  return origins
end

---@type eddy.Check
function access.check_token(value)
  -- An error about an option shows its value, which must not happen to a token.
  if type(value) == "string" and not value:find "^[!-~]+$" then
    require("eddy.base.errors").raise("invalid", "a token must be printable ASCII with no spaces, and not empty")
  end
  return options.string(value)
end

local from_flags = options.argument("--allow-origin", access.check_origins, invocation.values "allow-origin")

---@param rules eddy.AccessRules
---@param origin string
---@return boolean
local function allows(rules, origin)
  local origins = rules.origins or from_flags
  return origins["*"] or origins[origin:lower()] or false
end

---The header lines that let a page of an allowed origin read the response.
---@param rules eddy.AccessRules
---@param request eddy.HttpRequest one with an `origin`
---@return string
function access.share_lines(rules, request)
  local origin = request.headers.origin
  return allows(rules, origin) and headers.format({ ["access-control-allow-origin"] = origin, vary = "origin" }, "")
    or ""
end

---The answer to a browser that asks whether its page may make a request.
---@param router eddy.HttpRouter
---@param request eddy.HttpRequest an OPTIONS with an `origin`
---@return eddy.Response?
function access.preflight(router, request)
  local method = request.headers["access-control-request-method"]
  local route = method and router:find(request, method)
  if not (route and allows(route.rules, request.headers.origin)) then return nil end
  local lines = headers.format({
    ["access-control-allow-methods"] = method,
    ["access-control-allow-headers"] = request.headers["access-control-request-headers"],
    ["access-control-max-age"] = 600,
  }, "")
  return response.raw(204, "", lines .. access.share_lines(route.rules, request))
end

---@param token string
---@param request eddy.HttpRequest
---@return boolean
local function has_token(token, request)
  local given = (request.headers.authorization or ""):match "^[Bb][Ee][Aa][Rr][Ee][Rr] +(.*)$"
  -- A browser cannot set a header on a WebSocket or an event stream.
  given = given or request.method == "GET" and request.query.access_token or ""
  return require("eddy.base.crypto").equal(given, token)
end

---Anyone can point a name of their own at 127.0.0.1, and their page then seems to come from this server.
---@param rules eddy.AccessRules
---@param host string
---@return boolean
local function is_own_name(rules, host)
  local name = url.host("http://" .. host)
  if name == "localhost" or name:find "%.localhost$" or name:find "^[%d.]*$" or name:find ":" then return true end
  return allows(rules, "http://" .. host) or allows(rules, "https://" .. host)
end

---@param rules eddy.AccessRules
---@param request eddy.HttpRequest
---@param on_loopback boolean
---@return boolean
local function is_foreign_page(rules, request, on_loopback)
  local given = request.headers
  local origin, host = given.origin, (given.host or ""):lower()
  if origin and allows(rules, origin) then return false end
  if origin and origin:lower():match "^https?://(.*)$" ~= host then return true end
  -- Browsers name the origin on all but plain GETs.
  if not origin and (request.method ~= "GET" or given.upgrade) then return false end
  if not origin and (given["sec-fetch-site"] == "cross-site" or given["sec-fetch-site"] == "same-site") then
    return true
  end
  return on_loopback and not rules.token and not is_own_name(rules, host)
end

local FOREIGN = response.plain(403, "pages of this origin are not allowed; see `origins` and --allow-origin")
local NO_TOKEN = response.plain(401, "this needs the right bearer token", "www-authenticate: Bearer\r\n")

---@param rules eddy.AccessRules
---@param request eddy.HttpRequest
---@param connection eddy.Connection
---@return eddy.Response? refusal
local function refuse(rules, request, connection)
  if not rules.token and request.method == "POST" and not connection.incoming.has_origin then return nil end
  if is_foreign_page(rules, request, connection.site.on_loopback) then return FOREIGN end
  if rules.token and not has_token(rules.token, request) then return NO_TOKEN end
end

---A route of eddy's own, which pages of other origins cannot use.
---@param what string
---@param method string
---@param path string
---@param rules eddy.AccessRules
---@param handler fun(request: eddy.HttpRequest, connection: eddy.Connection): any
---@return eddy.Route
function access.guarded_route(what, method, path, rules, handler)
  local route = { what = what, method = method, path = path, rules = rules, is_builtin = true, kind = 0 }
  function route.handler(request, connection)
    local refusal = not (route.is_open and route.is_open(request)) and refuse(rules, request, connection)
    if refusal then return refusal end
    return handler(request, connection)
  end
  return route
end

return access
