-- POSTs as a source. Each is answered once all of its events have settled, so the client is the one to try again.
local Batch = require "eddy.stream.legacy_batch"
local Deque = require "eddy.base.deque"
local Listener = require "eddy.net.listener"
local Site = require "eddy.http.site"
local access = require "eddy.http.access"
local claims = require "eddy.net.claims"
local contract = require "eddy.stream.contract"
local endpoint = require "eddy.net.endpoint"
local errors = require "eddy.base.errors"
local headers = require "eddy.http.headers"
local new_table = require "table.new"
local options = require "eddy.base.options"
local response = require "eddy.http.response"
local url = require "eddy.http.url"

local DEFAULT_QUEUE, MOST_QUEUED_BYTES = 10000, 64 * 1024 * 1024
local ONE_RESULT, RESULTS = response.head(200, headers.JSON), response.head(200, headers.JSON_LINES)
local FAILED, UNAVAILABLE = response.head(500, headers.JSON), response.UNAVAILABLE

local SCHEMA = {
  queue = options.count,
  max_body = options.count_up_to(256 * 1024 * 1024),
  max_buffered = options.count,
  max_connections = options.count,
  origins = access.check_origins,
  token = access.check_token,
}

---One request's events, and their origin. A ticket is an event's place, from 0.
---@class eddy.Post: eddy.Origin
---@field batch eddy.Batch
---@field size integer
---@field first_id integer
---@field unsettled integer
---@field results table<integer, string> by place, from 1
---@field failed integer[]|false the places of the events that failed, from 1
---@field cut_short boolean
---@field connection eddy.Connection
local Post = { acknowledges = true }
Post.__index = Post

---@param ticket integer
---@return eddy.EventInfo
function Post:describe(ticket)
  local info = self.batch:describe(ticket)
  info.id = self.first_id + ticket
  return info
end

---@param ticket integer
---@return any
function Post:original(ticket) return self.batch:original(ticket) end

---@param ticket integer
---@param lines string
function Post:take_results(ticket, lines) self.results[ticket + 1] = lines end

---@param count integer
function Post:settle(count)
  self.unsettled = self.unsettled - count
  if self.unsettled == 0 then self.connection:respond_late(self:outcome()) end
end

---@param ticket integer
---@param err? eddy.Error
function Post:ack(ticket, err)
  if err then
    self.failed = self.failed or {}
    table.insert(self.failed, ticket + 1)
  end
  self.batch:ack()
  self:settle(1)
end

Post.nack = Post.ack

---@param ticket integer
function Post:release(ticket)
  self.cut_short = true
  self:ack(ticket)
end

---Gives up the events that have not been taken.
function Post:abandon()
  local untaken = self.batch.count - self.batch.taken
  self.cut_short = true
  self.batch:abandon()
  self:settle(untaken)
end

---@return string head
---@return string body
function Post:outcome()
  if self.cut_short then
    return UNAVAILABLE.head, UNAVAILABLE.body --[[@as string]]
  end
  if self.failed then
    table.sort(self.failed)
    return FAILED, '{"failed":[' .. table.concat(self.failed, ",") .. "]}\n"
  end
  local text = self.results[1] or ""
  if self.batch.count > 1 then
    local parts = {}
    for place = 1, self.batch.count do
      parts[#parts + 1] = self.results[place]
    end
    text = table.concat(parts)
  end
  local is_one = self.batch.count == 1 and text:find("\n", 1, true) == #text
  return is_one and ONE_RESULT or RESULTS, text
end

---@class eddy.HttpFeed: eddy.Feed
---@field name string
---@field intake eddy.Intake
---@field most_queued integer
---@field posts eddy.Deque those with events that have not been taken
---@field queued integer such events
---@field queued_bytes integer
---@field received integer
---@field site eddy.Site
---@field mount eddy.Mount
local Feed = {}
Feed.__index = Feed

---@return eddy.PollStatus, any, eddy.Origin?, any
function Feed:poll()
  if self.mount.paused then self:set_paused(false) end
  local post = self.posts:peek()
  if not post then return contract.EMPTY end
  local status, event, batch, ticket = post.batch:take()
  self.queued = self.queued - 1
  if batch.taken == batch.count then self.queued_bytes = self.queued_bytes - self.posts:pop().size end
  return status, event, post, ticket
end

---@param paused boolean
function Feed:set_paused(paused)
  self.mount.paused = paused
  self.site:review()
end

---The port stays open, and answers 503.
function Feed:pause()
  self:set_paused(true)
  while self.posts.count > 0 do
    self.posts:pop():abandon()
  end
  self.queued, self.queued_bytes = 0, 0
end

function Feed:close()
  self:pause()
  self.site:unmount(self.mount)
end

---@param post eddy.Post
function Feed:enqueue(post)
  self.received, self.queued = self.received + post.unsettled, self.queued + post.unsettled
  self.queued_bytes = self.queued_bytes + post.size
  self.posts:push(post)
  self.intake.wake()
end

---@param request eddy.HttpRequest
---@param connection eddy.Connection
---@return eddy.Response? refusal
function Feed:receive(request, connection)
  if self.mount.paused or self.queued >= self.most_queued or self.queued_bytes >= MOST_QUEUED_BYTES then
    return UNAVAILABLE
  end
  local batch = Batch.of_text(request.body, self.name)
  local fault = batch:first_fault()
  if fault or batch.count == 0 then
    batch:abandon()
    if not fault and request.body:find "%S" then return response.raw(200, "", headers.JSON_LINES) end
    return response.plain(400, fault or "the body is empty; it must be JSON or JSON lines")
  end
  local post = setmetatable({
    batch = batch,
    size = #request.body,
    first_id = self.received + 1,
    unsettled = batch.count,
    results = new_table(batch.count, 0),
    failed = false,
    cut_short = false,
    connection = connection,
  }, Post)
  connection.deferred = true
  return self:enqueue(post)
end

---@param rest string what follows "http:"
---@param given? table
---@return eddy.Source
local function new(rest, given)
  local authority, path, query = rest:match "^//([^/?]*)([^?]*)%??(.*)$"
  local name = "http://" .. (authority or "") .. (path or "")
  local place = endpoint.check(authority)
  if not place then
    errors.raise("invalid", "an HTTP source is http://HOST:PORT/PATH; got %s", errors.show(url.for_log(name)))
  end
  local merged = require("eddy.base.address").parse_options(query)
  merged.token = merged.token and url.decode(("&" .. query):match "&token=?([^&]*)")
  for option, value in pairs(given or {}) do
    merged[option] = value
  end
  local settings = options.check(name, merged, SCHEMA)
  path = path ~= "" and path or "/"
  ---@param loop string
  ---@param receive? function
  ---@return eddy.Mount
  local function claim(loop, receive)
    local what = ('loop "%s": POST %s'):format(loop, path)
    local route = access.guarded_route(what, "POST", path, settings, receive --[[@as function]])
    return { what = what, place = place, routes = { route }, settings = settings }
  end
  local function open(_, intake)
    local self = setmetatable({
      name = name,
      intake = intake,
      most_queued = settings.queue or DEFAULT_QUEUE,
      posts = Deque.new(),
      queued = 0,
      queued_bytes = 0,
      received = 0,
    }, Feed)
    self.mount = claim(intake.name, function(request, connection) return self:receive(request, connection) end)
    self.site = Site.mount(self.mount, true)
    return self
  end
  return contract.source {
    name = name,
    live = true,
    open = open,
    claim = claim,
    validate = function(_, loop) claims.validate(claim(loop)) end,
    probe = function() Listener.reserve(place, true) end,
    discard = Listener.cancel_reservations,
  }
end

return { new = new }
