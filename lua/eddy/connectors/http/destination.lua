-- A URL as a destination: each result is one POST.
local Outage = require "eddy.runtime.outage"
local client = require "eddy.http.client"
local errors = require "eddy.base.errors"
local hash = require "eddy.base.hash"
local headers = require "eddy.http.headers"
local lifecycle = require "eddy.runtime.lifecycle"
local options = require "eddy.base.options"
local remote = require "eddy.stream.message_destination"
local url = require "eddy.http.url"

local SCHEMA = {
  url = url.check,
  [1] = url.check,
  headers = options.table,
  timeout = options.interval,
  ca_file = options.name,
  concurrency = options.count,
}

-- These two ask for the same request later. A redirect is not followed, as it would turn the POST into a GET.
local PASSING = { [408] = true, [429] = true }
local LONGEST_ASKED_PAUSE_S = 60

---@class eddy.HttpDestination
---@field settings table
---@field outage eddy.Outage
local Destination = {}
Destination.__index = Destination

---@param line string
---@return eddy.Error? failure
---@return eddy.Reply? reply
function Destination:try(line)
  local given = self.settings
  local ok, reply = pcall(client.perform, {
    url = given.url,
    headers = given.headers,
    timeout = given.timeout,
    ca_file = given.ca_file,
    body = line,
    redirects = false,
    check = false,
    -- Only the status counts, and a body that cannot be unzipped would have the POST repeated for ever.
    keeps_encoding = true,
  })
  if
    not ok and (
      not errors.is(reply) or lifecycle.caused(reply --[[@as any]])
    )
  then
    error(reply, 0)
  end
  if not ok then
    return reply --[[@as any]]
  end
  return reply.status >= 300 and client.status_error("POST", given.url, reply) or nil, reply
end

---The app's own port closes as a drain begins, so there is no use in waiting for it.
---@return "drain"|"release" # the phase of a shutdown at which retries end
function Destination:last_phase()
  if not lifecycle.reached.drain then return "release" end
  local place = { host = url.host(self.settings.url), port = url.port(self.settings.url) }
  return url.is_loopback(place.host) and require("eddy.net.listener").has_drained(place) and "drain" or "release"
end

---@param line string
---@return eddy.Error|false refusal
function Destination:deliver(line)
  local failures = 0
  while true do
    local err, reply = self:try(line)
    if err and err.kind == "invalid" then error(err) end
    if not err or reply and reply.status < 500 and not PASSING[reply.status] then
      self.outage:finish()
      return err or false
    end
    local asked_s = reply and tonumber((reply.headers["retry-after"] or ""):match "^%d+$")
    failures = failures + 1
    local asked_ms = asked_s and math.min(asked_s, LONGEST_ASKED_PAUSE_S) * 1000
    self.outage:pause(err.message, failures, self:last_phase(), asked_ms)
  end
end

---@param address string|table a URL, or a table with one
---@return eddy.Target
local function new(address)
  local settings = options.check("an HTTP destination", type(address) == "table" and address or { address }, SCHEMA)
  settings.url = options.argument("an HTTP destination: url", url.check, settings.url or settings[1])
  local given, lines = { ["content-type"] = "application/json" }, {}
  for name, value in pairs(settings.headers or {}) do
    lines[#lines + 1] = headers.format({ [name] = value }, "")
    given[name:lower()] = value
  end
  table.sort(lines)
  settings.headers = given
  local terms = table.concat(
    { settings.url, settings.timeout or "", settings.ca_file or "", settings.concurrency or "", table.concat(lines) },
    "\n"
  )
  -- The name is shown to users, and the rest may hold secrets.
  local name = url.for_log(settings.url) .. "#" .. bit.tohex(hash.of_text(terms))
  local function open()
    local self = setmetatable({ settings = settings, outage = Outage.new(url.for_log(settings.url)) }, Destination)
    return remote.new(function(line) return self:deliver(line) end, self.outage, settings.concurrency)
  end
  return { name = name, open = open }
end

return { new = new }
