-- Addresses, hosts with ports, and connection strings. Each is refused cleanly, or reads the same when written again.
local account = require "eddy.connectors.azure.account"
local address = require "eddy.base.address"
local bytes = require "eddy.base.bytes"
local endpoint = require "eddy.net.endpoint"
local expect = require "expect"
local server = require "eddy.connectors.nats.server"
local url = require "eddy.http.url"

local SCHEMES = { file = true, queue = true, http = true }

local function check_address(input)
  local ok, parsed = expect.clean(address.parse, input, SCHEMES)
  if not ok then return end
  assert(SCHEMES[parsed.scheme] and parsed.name ~= "" and input:find(parsed.name, 1, true), "it names something else")
  if next(parsed.options) == nil then return expect.same(input:sub(-#parsed.name), parsed.name) end
  local query = "last=" .. url.encode(input .. "!")
  expect.same(address.parse(input .. "&" .. query, SCHEMES), {
    scheme = parsed.scheme,
    name = parsed.name,
    options = rawset(parsed.options, "last", input .. "!"),
  })
end

local function check_endpoint(input)
  local place = endpoint.check(input)
  if not place then return end
  assert(place.port % 1 == 0 and place.port >= 0 and place.port <= 65535, "it is no port")
  expect.same(endpoint.check(endpoint.format(place)), place)
end

local function check_account(input)
  local parsed, fault = account.parse(input)
  if not parsed then return expect.same(type(fault), "string") end
  local secret = parsed.sas and "SharedAccessSignature=?" .. parsed.sas
    or ("AccountName=%s;AccountKey=%s"):format(parsed.name, bytes.base64(parsed.key))
  expect.same(account.parse(("QueueEndpoint=%s;%s"):format(parsed.endpoint, secret)), parsed)
end

local function check_nats(input)
  if not expect.clean(server.check, "it", input) then return end
  local shown = server.show(input)
  assert(not shown:find "@" and expect.clean(server.check, "it", shown), "more or less than the credentials is hidden")
end

return {
  seeds = {
    "queue:orders?drain=true&lease=5s&n=%31",
    "./a?b.jsonl?format=text",
    "http://127.0.0.1:80/events?queue=5",
    "[::1%lo]:8080",
    "Example.com:65535",
    '"DefaultEndpointsProtocol=http;AccountName=a1;AccountKey=YWJjZA==;EndpointSuffix=b.example"',
    "QueueEndpoint=https://a.example/;SharedAccessSignature=?sv=1&sig=x",
    "nats://user:pass@host:4222, tls://[::1]",
  },
  words = "file: UseDevelopmentStorage=true",
  check = function(input)
    check_address(input)
    check_endpoint(input)
    check_account(input)
    check_nats(input)
  end,
}
