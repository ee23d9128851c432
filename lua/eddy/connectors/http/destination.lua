-- A URL as a destination: each result is one POST.
local Encoder = require "eddy.format.encoder"
local Outage = require "eddy.runtime.outage"
local client = require "eddy.http.client"
local errors = require "eddy.base.errors"
local hash = require "eddy.base.hash"
local headers = require "eddy.http.headers"
local lifecycle = require "eddy.runtime.lifecycle"
local options = require "eddy.base.options"
local remote = require "eddy.stream.message_destination"
local url = require "eddy.http.url"

local CONTENT_TYPES = {
  json = "application/json",
  csv = "text/csv; charset=utf-8",
  tsv = "text/tab-separated-values; charset=utf-8",
  text = "text/plain; charset=utf-8",
}

local SCHEMA = Encoder.extend {
  url = url.check,
  [1] = url.check,
  headers = options.table,
  timeout = options.interval,
  ca_file = options.name,
  cert_file = options.name,
  key_file = options.name,
  concurrency = options.count,
}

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
    cert_file = given.cert_file,
    key_file = given.key_file,
    body = line,
    -- A redirect would turn the POST into a GET.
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
  return self.outage:retry(function()
    local err, reply = self:try(line)
    if err and err.kind == "invalid" then error(err) end
    if not err or reply and not client.is_temporary(reply.status) then return nil, err or false end
    return err.message, reply and client.asked_pause_ms(reply)
  end, function() return self:last_phase() end)
end

---@param address string|table a URL, or a table with one
---@return eddy.Target
local function new(address)
  local settings = options.check("an HTTP destination", type(address) == "table" and address or { address }, SCHEMA)
  settings.url = options.argument("an HTTP destination: url", url.check, settings.url or settings[1])
  local encoder = Encoder.new("an HTTP destination", settings)
  local given, lines = { ["content-type"] = CONTENT_TYPES[encoder.kind] }, { encoder.name }
  for name, value in pairs(settings.headers or {}) do
    lines[#lines + 1] = headers.format({ [name] = value }, "")
    given[name:lower()] = value
  end
  table.sort(lines)
  settings.headers = given
  for _, option in ipairs { "url", "timeout", "ca_file", "cert_file", "key_file", "concurrency" } do
    lines[#lines + 1] = settings[option] or ""
  end
  -- The name is shown to users, and the rest may hold secrets.
  local name = url.for_log(settings.url) .. "#" .. bit.tohex(hash.of_text(table.concat(lines, "\n")))
  local function open()
    local self = setmetatable({ settings = settings, outage = Outage.new(url.for_log(settings.url)) }, Destination)
    return remote.new(function(line) return self:deliver(line) end, self.outage, settings.concurrency, encoder)
  end
  return { name = name, open = open }
end

return { new = new }
