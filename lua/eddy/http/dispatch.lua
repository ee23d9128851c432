-- From a request to its route's handler, and from what that returns or raises to the response.
local cell = require "eddy.runtime.cell"
local clock = require "eddy.runtime.clock"
local duration = require "eddy.base.duration"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local guard = require "eddy.runtime.guard"
local headers = require "eddy.http.headers"
local lifecycle = require "eddy.runtime.lifecycle"
local response = require "eddy.http.response"
local watchdog = require "eddy.runtime.watchdog"

local TEXT, JSON, EMPTY = response.head(200, headers.TEXT), response.head(200, headers.JSON), response.head(204, "")
local BAD_REQUEST, NOT_FOUND, FAILED = response.plain(400), response.plain(404), response.plain(500)

---@param connection eddy.Connection
---@param value any what a handler returned
local function answer(connection, value)
  if type(value) == "string" then return connection:respond(TEXT, value) end
  if value == nil then return connection:respond(EMPTY, false) end
  local is_response = type(value) == "table" and rawget(value, false) == true
  if not is_response then return connection:respond(JSON, require("eddy.json").encode(value)) end
  if value.closes then connection.incoming.keeps_alive = false end
  if value.status == 204 or value.status == 304 then return connection:respond(value.head, false) end
  if value.status == 205 then return connection:respond(value.head, "") end
  if value.body == "" and connection:is_head() then
    -- The handler may be passing on another server's answer to a HEAD, which tells the length of a body that it lacks.
    return connection:respond(value.head .. headers.length_line(value.headers), false)
  end
  if type(value.body) == "string" then return connection:respond(value.head, value.body) end
  connection:stream(value.head, value.body)
end

---@param route eddy.Route
---@param request eddy.HttpRequest
---@param connection eddy.Connection
local function call(route, request, connection)
  local value
  if route.is_builtin then
    value = route.handler(request, connection)
    if connection.upgraded or connection.deferred then return end
  else
    value = route.handler(request)
  end
  return answer(connection, value)
end

---@param route eddy.Route
---@param connection eddy.Connection
---@param err eddy.Error
local function answer_failure(route, connection, err)
  if rawget(err, "bad_request") and not connection.streaming then
    return answer(connection, response.plain(400, err.message))
  end
  if not connection.socket:caused(err) then guard.report(route.what .. " failed", err) end
  -- With no last chunk, the client can tell that the body is cut short.
  if connection.streaming or connection.upgraded then return connection.socket:close() end
  local is_passing = lifecycle.caused(err) or err == (fiber.current --[[@as eddy.Fiber]]).cancelled
  answer(connection, is_passing and response.UNAVAILABLE or FAILED)
end

---@class eddy.RequestLimit
---@field fiber eddy.Fiber
---@field route eddy.Route
---@field connection eddy.Connection
---@field alarm eddy.Alarm|false

---@param limit eddy.RequestLimit
local function expire(limit)
  limit.alarm = false
  if limit.connection.streaming then return end
  fiber.cancel(limit.fiber, errors.bare("timeout", "no response after " .. duration.format(limit.route.timeout or 0)))
end

---@param route eddy.Route
---@param request eddy.HttpRequest
---@param connection eddy.Connection
local function run(route, request, connection)
  watchdog.begin(route.kind)
  local limit = route.timeout and { fiber = fiber.current, route = route, connection = connection }
  if limit then limit.alarm = clock.timeout(route.timeout, expire, limit) end
  local ok, err = xpcall(call, errors.capture, route, request, connection)
  if limit and limit.alarm then clock.clear(limit.alarm) end
  if not ok then answer_failure(route, connection, errors.capture(err)) end
  fiber.reset(fiber.current --[[@as eddy.Fiber]])
end

---@param router eddy.HttpRouter
---@param request eddy.HttpRequest
---@param connection eddy.Connection
---@return eddy.Route? # nil if the request has been dealt with
local function route_of(router, request, connection)
  local access = connection.incoming.has_origin and require "eddy.http.access"
  local preflight = access and request.method == "OPTIONS" and access.preflight(router, request)
  if preflight then return answer(connection, preflight) end
  local route, allowed = router:find(request, request.method)
  if not route then
    return answer(connection, allowed and response.plain(405, nil, "allow: " .. allowed .. "\r\n") or NOT_FOUND)
  end
  if route.on_main and not cell.is_main then return connection:move_to_main(request) end
  if access then connection.extra_lines = access.share_lines(route.rules, request) end
  return route
end

---Returns once the response is written, or deferred.
---@param router eddy.HttpRouter
---@param request eddy.HttpRequest
---@param connection eddy.Connection
return function(router, request, connection)
  -- This raises only for a header that cannot be passed on.
  local ok, route = pcall(route_of, router, request, connection)
  if not ok then return answer(connection, BAD_REQUEST) end
  if route then return run(route, request, connection) end
end
