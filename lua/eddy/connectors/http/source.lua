-- POSTs as a source. Each is one batch, and is answered once all of its events have settled, so the client is the one
-- to try again.
local Batch = require "eddy.stream.batch"
local Deque = require "eddy.base.deque"
local Listener = require "eddy.net.listener"
local Post = require "eddy.connectors.http.post"
local Site = require "eddy.http.site"
local access = require "eddy.http.access"
local cell = require "eddy.runtime.cell"
local claims = require "eddy.net.claims"
local clock = require "eddy.runtime.clock"
local contract = require "eddy.stream.contract"
local endpoint = require "eddy.net.endpoint"
local errors = require "eddy.base.errors"
local format = require "eddy.format"
local headers = require "eddy.http.headers"
local options = require "eddy.base.options"
local response = require "eddy.http.response"
local url = require "eddy.http.url"
local C = require("eddy.base.host").bind "stream/batch"

local DEFAULT_QUEUE, MOST_QUEUED_BYTES = 10000, 64 * 1024 * 1024
local NOT_VERIFIED = response.plain(401, "the request could not be verified")

local SCHEMA = format.extend {
  queue = options.count,
  max_body = options.count_up_to(256 * 1024 * 1024),
  max_buffered = options.count,
  max_connections = options.count,
  origins = access.check_origins,
  token = access.check_token,
  verify = options.callable,
  tls = function(value) return require("eddy.net.tls").check(value) end,
}

-- As CSV or text, such a body would pass for events.
local UNREADABLE_ENCODINGS = { deflate = true, br = true, compress = true, snappy = true, lz4 = true }

---@class eddy.HttpSource: eddy.Source
---@field settings table
---@field body_decoder eddy.Decoder
---@field mount_for fun(loop: string, receive?: function): eddy.Mount

---@class eddy.HttpInput: eddy.Input, eddy.Reader
---@field private intake eddy.Intake
---@field private settings table
---@field private decoder eddy.Decoder
---@field private series string
---@field private batches eddy.Deque those with events that have not been taken
---@field private queued integer such events
---@field private queued_bytes integer
---@field private received integer events
---@field private site eddy.Site
---@field private mount eddy.Mount
local Input = { settles = "reply", live = true }
Input.__index = Input

---@return eddy.PollStatus, eddy.Batch?, integer?
function Input:poll()
  if self.mount.paused then self:resume() end
  local batch = self.batches:peek()
  if not batch then return contract.EMPTY end
  return contract.READY, batch, batch.count - batch.taken
end

---@param batch eddy.Batch
---@param first integer
---@param count integer
---@param progress eddy.Progress
function Input:note(batch, first, count, progress)
  if progress ~= "taken" then return end
  self.queued = self.queued - count
  if first + count == batch.count then
    self.queued_bytes = self.queued_bytes - self.batches:pop():text_size(0, batch.count)
  end
end

---@param batch eddy.Batch
function Input.settle(_, batch, first, count, outcome, detail)
  batch.payload:settle(batch, first, count, outcome, detail)
end

function Input:resume()
  self.mount.paused = false
  self.site:review()
end

---The port stays open, and answers 503.
function Input:pause()
  self.mount.paused, self.queued, self.queued_bytes = true, 0, 0
  self.site:review()
  while self.batches.count > 0 do
    local batch = self.batches:pop()
    self:settle(batch, batch.taken, batch.count - batch.taken, "released")
    batch:abandon()
  end
end

function Input:close()
  self:pause()
  self.site:unmount(self.mount)
end

---@param source eddy.HttpSource
function Input:update(source)
  local mount = source.mount_for(
    self.intake.name,
    function(request, connection) return self:receive(request, connection) end
  )
  mount.paused = self.mount and self.mount.paused
  self.settings, self.decoder = source.settings, source.body_decoder
  self.mount, self.site = mount, Site.mount(mount, true)
end

---`curl -d` calls everything a form, so the body has a say too.
---@param request eddy.HttpRequest
---@return string? event as JSON
local function read_form(request)
  local body, first = request.body, request.body:byte()
  if first == ("{"):byte() or not body:find("=", 1, true) or body:find '^[%s\239\187\191]*[{["\31]' then return nil end
  if not (request.headers["content-type"] or ""):lower():find "^application/x%-www%-form%-urlencoded" then
    return nil
  end
  local fields, readable = {}, require("eddy.base.bytes").readable
  for name, value in pairs(request:form()) do
    fields[readable(name)] = readable(value)
  end
  return require("eddy.json").encode(fields)
end

---@param batch eddy.Batch
---@return table
local function details_of(batch) return { headers = batch.payload.request.headers } end

---@private
---@param request eddy.HttpRequest
---@param connection eddy.Connection
---@return eddy.Response? refusal
function Input:receive(request, connection)
  local settings = self.settings
  if settings.verify and not settings.verify(request) then return NOT_VERIFIED end
  if
    self.mount.paused
    or self.queued >= (settings.queue or DEFAULT_QUEUE)
    or self.queued_bytes >= MOST_QUEUED_BYTES
  then
    return response.UNAVAILABLE
  end
  local encoding = connection.incoming.has_encoding and request.headers["content-encoding"]
  if encoding and UNREADABLE_ENCODINGS[encoding:lower()] then
    return response.plain(415, "the body is compressed in a way that cannot be read; use gzip or zstd")
  end
  local facts =
    { series = self.series, received = clock.now(), details = details_of, payload = Post.new(request, connection) }
  local body = self.decoder.is_plain and read_form(request) or request.body
  local batch, refusal = Batch.of_body(self, body, self.decoder, MOST_QUEUED_BYTES, facts)
  local broken = batch.count > 0 and C.batch_first_broken(batch.handle) or -1
  local fault = refusal or broken >= 0 and ("line %d: %s"):format(batch.events[broken].line, batch:build(broken))
  if fault or batch.count == 0 then
    batch:abandon()
    if not fault and request.body:find "%S" then return response.raw(200, "", headers.JSON_LINES) end
    return response.plain(400, fault or "the body is empty; it must be JSON or JSON lines")
  end
  for index = 0, batch.count - 1 do
    batch.events[index].line, batch.events[index].position = self.received + index + 1, self.received + index + 1
  end
  self.received, self.queued = self.received + batch.count, self.queued + batch.count
  self.queued_bytes = self.queued_bytes + batch:text_size(0, batch.count)
  connection.deferred = true
  self.batches:push(batch)
  self.intake.wake()
end

local opened = 0

---@param source eddy.HttpSource
---@param intake eddy.Intake
---@return eddy.Reader
local function open(source, intake)
  -- Positions count from 1 each time.
  opened = opened + 1
  local self = setmetatable({
    name = source.name,
    intake = intake,
    series = ("%.17g %d"):format(cell.run, opened),
    batches = Deque.new(),
    queued = 0,
    queued_bytes = 0,
    received = 0,
  }, Input)
  self:update(source)
  intake.add_input(self)
  intake.finish()
  return self
end

---@param address string a URL, which may lack "http:"
---@param given? table
---@return eddy.Source
local function new(address, given)
  local scheme, rest = address:find "^https:" and "https" or "http", address:gsub("^https?:", "")
  local authority, path, query = rest:match "^//([^/?]*)([^?]*)%??(.*)$"
  local name = (given and given.tls and "https" or scheme) .. "://" .. (authority or "") .. (path or "")
  local place = endpoint.check(authority)
  if not place then
    errors.raise("invalid", "an HTTP source is http://HOST:PORT/PATH; got %s", errors.show(url.without_secrets(name)))
  end
  local merged = require("eddy.base.address").parse_options(query)
  merged.token = merged.token and url.decode(("&" .. query):match "&token=?([^&]*)")
  for option, value in pairs(given or {}) do
    merged[option] = value
  end
  local settings = options.check(name, merged, SCHEMA)
  if scheme == "https" and not settings.tls then
    errors.raise("invalid", "%s needs a certificate: use source.http(url, { tls = { cert = PATH, key = PATH } })", name)
  end
  path = path ~= "" and path or "/"
  local function mount_for(loop, receive)
    local what = ('loop "%s": POST %s'):format(loop, path)
    local route = access.guarded_route(what, "POST", path, settings, receive)
    return { what = what, place = place, routes = { route }, settings = settings }
  end
  return contract.source {
    name = name,
    live = true,
    settings = settings,
    body_decoder = format.decoder(name, settings),
    mount_for = mount_for,
    open = open,
    validate = function(_, loop) claims.validate(mount_for(loop)) end,
    probe = function() Listener.reserve(place, true) end,
    discard = Listener.cancel_reservations,
  }
end

return { new = new }
