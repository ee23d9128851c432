-- Responses, checked and formatted when they are made, so that a fault is raised at the user's line.
local errors = require "eddy.base.errors"
local headers = require "eddy.http.headers"
local options = require "eddy.base.options"

-- Clients ignore the phrase, so a rare status goes without one.
local PHRASES = {
  [101] = "Switching Protocols",
  [200] = "OK",
  [201] = "Created",
  [202] = "Accepted",
  [204] = "No Content",
  [205] = "Reset Content",
  [301] = "Moved Permanently",
  [302] = "Found",
  [303] = "See Other",
  [304] = "Not Modified",
  [400] = "Bad Request",
  [401] = "Unauthorized",
  [403] = "Forbidden",
  [404] = "Not Found",
  [405] = "Method Not Allowed",
  [408] = "Request Timeout",
  [409] = "Conflict",
  [413] = "Content Too Large",
  [414] = "URI Too Long",
  [415] = "Unsupported Media Type",
  [426] = "Upgrade Required",
  [429] = "Too Many Requests",
  [431] = "Request Header Fields Too Large",
  [500] = "Internal Server Error",
  [502] = "Bad Gateway",
  [503] = "Service Unavailable",
  [504] = "Gateway Timeout",
  [505] = "HTTP Version Not Supported",
}

---Writes a body piece by piece. `write` waits while the client is behind, and raises once it has gone.
---@alias eddy.BodyWriter fun(write: fun(data: string))

---@class eddy.Response
---@field status integer
---@field body string|eddy.BodyWriter
---@field headers eddy.Headers|false
---@field closes? boolean its headers say that the connection ends with it
---@field head string the status line and the header lines
---@field [false] true tells it from a value to send as JSON, which has no such key.
---A metatable would be lost in a message

local response = {}

---@param status integer
---@param lines string header lines
---@return string
function response.head(status, lines) return "HTTP/1.1 " .. status .. " " .. (PHRASES[status] or "") .. "\r\n" .. lines end

---For eddy's own responses, which need no checks.
---@param status integer
---@param body string|eddy.BodyWriter
---@param lines string header lines
---@return eddy.Response
function response.raw(status, body, lines)
  return { status = status, body = body, headers = false, head = response.head(status, lines), [false] = true }
end

---@param status integer
---@param detail? string default: the status's phrase
---@param lines? string further header lines
---@return eddy.Response
function response.plain(status, detail, lines)
  return response.raw(status, (detail or PHRASES[status]) .. "\n", headers.TEXT .. (lines or ""))
end

response.UNAVAILABLE = response.plain(503, nil, "retry-after: 1\r\n")

---Raises an error that is the client's fault: unless it is caught, it is answered with a 400 and the message.
---@param message string
function response.blame_client(message) error(rawset(errors.new("invalid", message), "bad_request", true)) end

local is_status = options.whole(200, 599)

---@param status integer
---@param body? any a string is text, a function an `eddy.BodyWriter`, and any other value JSON
---@param given? eddy.Headers
---@return eddy.Response
function response.new(status, body, given)
  options.argument("http.response: the status", is_status, status)
  if given ~= nil then options.argument("http.response: the headers", options.table, given) end
  local content_type = headers.TEXT
  if type(body) ~= "function" then
    body, content_type = headers.body(body)
  end
  local made = response.raw(status, body, headers.format(given, content_type, "date"))
  made.headers = given or false
  -- The plain search is many times quicker than the pattern.
  if made.head:find("\nconnection:", 1, true) then
    made.closes = made.head:find "\nconnection:[^\r]*%f[%w][Cc][Ll][Oo][Ss][Ee]%f[%W]" ~= nil
  end
  return made
end

return response
