-- A request as handlers see it. Its headers and query are parsed only if they are read.
local errors = require "eddy.base.errors"
local headers = require "eddy.http.headers"
local response = require "eddy.http.response"
local url = require "eddy.http.url"

---@class eddy.HttpRequest
---@field method string
---@field path string as it was sent, without the query
---@field params table<string, string> the route's `:name` parts, decoded
---@field query table<string, string>
---@field headers table<string, string> by lower-case name
---@field body string
---@field peer string the client's IP address
---@field [true] string a line with the query, then one for each header, until it is copied. With such a key it is no
---JSON, so every writer comes to `__complete`
local methods = {}
local Request = {}

---The body, decoded. If it is not JSON and the handler does not catch that, the answer is a 400.
---@return any
function methods:json()
  errors.require_colon(self, Request, "request:json")
  local ok, value = pcall(require("eddy.json").decode, self.body)
  if ok then return value end
  if type(value) == "table" and value.kind == "invalid" then response.blame_client("the body: " .. value.message) end
  error(value)
end

---The fields of a URL-encoded body, as `query` has those of the target. A multipart body is answered with a 400.
---@return table<string, string>
function methods:form()
  errors.require_colon(self, Request, "request:form")
  if (self.headers["content-type"] or ""):lower():find "^multipart/" then
    response.blame_client "the body is multipart; send the form as application/x-www-form-urlencoded"
  end
  return url.parse_query(self.body)
end

---@type table<string, fun(unparsed: string): table>
local LAZY = {
  headers = function(unparsed) return headers.parse(unparsed:sub(unparsed:find("\n", 1, true) + 1)) end,
  query = function(unparsed) return url.parse_query(unparsed:sub(2, unparsed:find("\n", 1, true) - 1)) end,
  params = function() return {} end,
}

function Request.__complete(request)
  for name in pairs(LAZY) do
    request[name] = request[name]
  end
  request[true] = nil
end

function Request.__index(request, name)
  local parse = LAZY[name]
  if not parse then return methods[name] end
  local value = parse(request[true])
  request[name] = value
  return value
end

return Request
