-- The parts of HTTP that Lua reads: escapes, queries, routes and headers. What is written reads back the same.
local Router = require "eddy.http.router"
local bytes = require "eddy.base.bytes"
local expect = require "expect"
local headers = require "eddy.http.headers"
local url = require "eddy.http.url"

local routes = {}
for index, path in ipairs { "/a/b", "/a/:name", "/a/:name/c", "/files/*name", "*" } do
  routes[index] = { what = path, method = "GET", path = path }
end
local router = Router.new(routes)

local function check_escapes(input)
  expect.same(url.decode(url.encode(input)), input)
  expect.same(bytes.from_base64(bytes.base64(input)), input ~= "" and input or nil)
  local decoded = bytes.from_base64(input)
  if decoded then expect.same(#bytes.base64(decoded), #input) end
  assert(bytes.is_utf8(bytes.readable(input)), "it is not readable")
end

local function check_query(input)
  local query = url.parse_query(input)
  expect.same(url.parse_query(url.with_query("", query):sub(2)), query)
  if not url.check(input) then return end
  local added = url.with_query(input, { added = input })
  expect.same(url.parse_query(added:match "^[^?#]*%?([^#]*)" or "").added, input)
  expect.same(url.host(added), url.host(input))
  assert(not url.for_log(input):find "^%a+://[^/]*@", "a password would be logged")
end

---The route that takes a path, filled in with the parameters, is that path.
local function check_route(input)
  local request = { path = input, params = {} }
  local route = assert(router:find(request, "GET"), "not even the fallback takes it")
  if route.path == "*" then return end
  expect.same(route.path:gsub("[:*]name", function() return request.params.name end), url.decode(request.path))
end

local function check_headers(input)
  local parsed = headers.parse(input)
  local ok, lines = expect.clean(headers.format, parsed, "")
  parsed["content-length"], parsed["transfer-encoding"] = nil, nil
  -- Joining an empty value to another leaves a space at the end.
  if ok and not lines:find "[,;] \r" then expect.same(headers.parse(lines), parsed) end
end

return {
  seeds = {
    "a=1&b=%41+c&&d",
    "https://user:pass@[::1]:80/a?b=c#d",
    "/a/x%2Fy/c",
    "http://host/files/a/../b",
    "Cookie: a\r\ncookie:\tb \r\nSet-Cookie: c\nX: 1\nX:\n",
    "YWJjZA==",
  },
  words = "content-length: %00 %25",
  check = function(input)
    check_escapes(input)
    check_query(input)
    check_route(input)
    check_headers(input)
  end,
}
