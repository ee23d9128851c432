-- The inspector's web server: the page's files, and the way from the page to the host.
--
--   browser ── HTTP, with the token ──> this process ── the control socket ──> the host
--
-- Any user of the machine can connect to a port, and any web site can make a browser do so. So each request needs the
-- token, and must name this server as its host and its origin. A cookie would not do, since other ports get it too.
local Relay = require "eddy.cli.ui.relay"
local crypto = require "eddy.crypto"
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local host = require "eddy.base.host"
local http = require "eddy.http"

local TOKEN_BYTES, MOST_BODY_BYTES = 24, 1024 * 1024
local TYPES = { html = "text/html", css = "text/css", js = "text/javascript", svg = "image/svg+xml" }
local POLICY = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
  .. "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
---What the page may ask. It cannot evaluate code, nor stop the host.
local ALLOWED =
  "sample history outline actors busiest actor rows instances timelines cancel_key resume_key failures retry reload"
local FIELDS = { "name", "key", "state", "limit", "path", "cause" }

---@param status integer
---@param body string|function
---@param content_type? string default: plain text
---@return eddy.Response
local function respond(status, body, content_type)
  return http.response(status, body, {
    ["content-type"] = (content_type or "text/plain") .. "; charset=utf-8",
    ["content-security-policy"] = POLICY,
    ["x-content-type-options"] = "nosniff",
    ["referrer-policy"] = "same-origin",
    ["cache-control"] = "no-store",
  })
end

---@param request eddy.HttpRequest
---@param token string
---@return eddy.Response?
local function refuse(request, token)
  -- Any port will do, so that the page can be reached through a tunnel.
  local named, origin = request.headers.host or "", request.headers.origin
  local name = named:gsub(":%d+$", "")
  if name ~= "127.0.0.1" and name ~= "localhost" then return respond(403, "use 127.0.0.1 or localhost\n") end
  if origin and origin ~= "http://" .. named then return respond(403, "pages of other origins are not allowed\n") end
  if not crypto.equal(request.params.token or request.query.token or "", token) then
    return respond(401, "open the whole address that `eddy ui` printed, with its token\n")
  end
end

---@param request eddy.HttpRequest
---@return eddy.Response
local function serve_file(request)
  local name = request.params.name
  local content_type = TYPES[name:match "^%a[%w.]*%.(%l+)$"]
  local is_found, text =
    pcall(host.embedded, content_type and (name:find "^uPlot" and "build/uplot/" or "web/") .. name)
  return is_found and respond(200, text, content_type) or respond(404, "there is no such file\n")
end

---@param relay eddy.Relay
---@param request eddy.HttpRequest
---@return eddy.Response
local function pass_on(relay, request)
  local asked = request:json()
  local op = type(asked) == "table" and type(asked.op) == "string" and asked.op or ""
  if op == "trace" then
    return respond(200, function(write) pcall(relay.trace, relay, asked.name, write) end, "application/x-ndjson")
  end
  if not (op:find "^[%l_]+$" and (" " .. ALLOWED .. " "):find(" " .. op .. " ", 1, true)) then
    return respond(400, "the page cannot ask for that\n")
  end
  -- The host's control thread reads names in any case, so another field, such as "OP", could pass for the one checked.
  local checked = { op = op }
  for _, field in ipairs(FIELDS) do
    checked[field] = asked[field]
  end
  local ok, reply = pcall(relay.ask, relay, checked)
  if ok then return respond(200, reply, "application/json") end
  if errors.capture(reply).kind == "timeout" then return respond(504, "The host has not answered in 30 seconds.") end
  return respond(502, "The host has ended.")
end

---Starts to serve.
---@param described eddy.HostDescription
---@param port integer 0 for any
---@return string url with the token
return function(described, port)
  local token, relay = crypto.random(TOKEN_BYTES, "hex"), Relay.new(described)
  local page = host.embedded("web/index.html"):gsub("TOKEN", token)
  local routes = {
    ["GET /"] = function() return respond(200, page, TYPES.html) end,
    ["GET /:token/:name"] = serve_file,
    ["POST /:token/control"] = function(request) return pass_on(relay, request) end,
    ["*"] = function() return respond(404, "there is no such page\n") end,
  }
  for key, handler in pairs(routes) do
    routes[key] = function(request) return refuse(request, token) or handler(request) end
  end
  declarations.make_immediate()
  local server =
    http.server("inspector", { listen = "127.0.0.1:" .. port, routes = routes, max_body = MOST_BODY_BYTES })
  return ("%s/?token=%s"):format(server:url(), token)
end
