-- `eddy.http`. Each part loads when it is first used.
local errors = require "eddy.base.errors"
local options = require "eddy.base.options"

local http = {}

---Declares an HTTP/1.1 server. A handler returns text, a value to send as JSON, nil for a 204, or an `http.response`.
---@param name string
---@param given eddy.HttpServerOptions
---@return eddy.HttpServer
function http.server(name, given) return require "eddy.http.server"(name, given) end

---@param status integer
---@param body? any a string is text, a function writes the body piece by piece, and any other value is JSON
---@param headers? eddy.Headers
---@return eddy.Response
function http.response(status, body, headers) return require("eddy.http.response").new(status, body, headers) end

---A route that takes WebSockets. Each is closed when its handler ends.
---@param handler fun(socket: eddy.WebSocket, request: eddy.HttpRequest)
---@param given? eddy.WebSocketOptions
---@return eddy.Builtin
function http.websocket(handler, given) return require("eddy.http.websocket").route(handler, given) end

---A route that gives browsers a channel's calls, by WebSocket, server-sent events or long poll.
---@param channels eddy.Channel|eddy.Channel[]
---@param given? eddy.FeedOptions
---@return eddy.Builtin
function http.feed(channels, given)
  local list = type(channels) == "table" and channels[1] and channels or { channels }
  for index = 1, math.max(#list, 1) do
    local is_channel = type(list[index]) == "table" and list[index].feed_route
    if not is_channel then errors.raise("invalid", "http.feed needs a channel or a list of them") end
  end
  return list[1].feed_route(list, given)
end

---Sends a request and waits for the whole reply. A status of 400 or more raises, unless `check` is false.
---@param given eddy.RequestOptions
---@return eddy.Reply
function http.request(given) return require("eddy.http.client").request(given) end

---@param url string
---@param given? eddy.RequestOptions
---@return eddy.Reply
function http.get(url, given) return require("eddy.http.client").call("GET", url, nil, given) end

---@param url string
---@param body any a string goes as it is, anything else as JSON
---@param given? eddy.RequestOptions
---@return eddy.Reply
function http.post(url, body, given) return require("eddy.http.client").call("POST", url, body, given) end

---Text made safe for one segment of a URL's path, or one value of its query.
---@param value string|number
---@return string
function http.escape(value)
  local text = require("eddy.json.encoder").text_of(value)
  if not text then errors.raise("invalid", "http.escape takes a string or a number; got %s", errors.show(value)) end
  return require("eddy.http.url").encode(text --[[@as string]])
end

---Undoes `escape`. A `+` stays as it is, and so does a `%` without two hexadecimal digits.
---@param text string
---@return string
function http.unescape(text)
  return require("eddy.http.url").decode(options.argument("http.unescape: the text", options.string, text))
end

---@param url any
---@return string? # with its query
local function path_of(url) return type(url) == "string" and (url:gsub("^%a+://[^/?#]*", "")) or nil end

---@param given any a body or options
---@return any # without any URL and headers
local function content_of(given)
  if type(given) ~= "table" or not (given.headers or given.url) then return given end
  local content = {}
  for name, value in pairs(given) do
    if name ~= "headers" and name ~= "url" then content[name] = value end
  end
  return content
end

require("eddy.runtime.recorded").wrap(http, "http.", { "request", "get", "post" }, {
  -- A host, a login and headers hold secrets and settings, which may change while an instance lives.
  target = function(first) return path_of(type(first) == "table" and first.url or first) end,
  arguments = function(first, second, third)
    local given = type(first) == "table" and first or {}
    return { path_of(given.url or first), content_of(given), content_of(second), content_of(third) }
  end,
  restore = function(reply, err) require("eddy.http.client").restore(err and rawget(err, "reply") or reply) end,
})

return http
