-- `--connect`: sends one channel's calls to the process that serves it, in order and in batches. The form of those is
-- in eddy.channel.serving.
--
--   publishers, in any cell ──> forwarder ──> unsent ──> one batch at a time
local Forwarder = require "eddy.channel.forwarder"
local Keepalive = require "eddy.runtime.keepalive"
local Outage = require "eddy.runtime.outage"
local actor = require "eddy.actor"
local arguments = require "eddy.channel.arguments"
local bytes = require "eddy.base.bytes"
local client = require "eddy.http.client"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local guard = require "eddy.runtime.guard"
local json = require "eddy.json"
local lifecycle = require "eddy.runtime.lifecycle"
local url = require "eddy.http.url"
local wait = require "eddy.runtime.wait"

local BATCH_BYTES, MOST_UNSENT_BATCHES, MOST_CALL_BYTES = 64 * 1024, 64, 15 * 1024 * 1024

---A call that has a future.
---@class eddy.LinkRequest
---@field place integer in its batch's texts
---@field success fun(value: any)
---@field failure fun(err: eddy.Error)

---@class eddy.LinkBatch
---@field texts string[] one for each call
---@field bytes integer
---@field open table<integer, eddy.LinkRequest> by number, those that await an answer
---@field is_sealed boolean it has been sent, so no call may join it
---@field is_taken boolean
---@field fault eddy.Error|false of the latest try

---@class eddy.ChannelLink
---@field what string
---@field address string
---@field headers eddy.Headers
---@field outage eddy.Outage
---@field is_held boolean calls wait until the feed has been tried, so that the subscribers here see the first one
---@field changed eddy.Signal
---@field package forwarder eddy.Forwarder
---@field package unsent eddy.LinkBatch[] until the other process has taken them
---@field package last_number integer
---@field package id string|false
---@field package is_sending boolean
---@field package keepalive eddy.Keepalive
local Link = {}
Link.__index = Link

---@param method eddy.Signature
---@param ... any
---@return eddy.Future?
function Link:send(method, ...)
  local text = arguments.quoted[method.name] .. "," .. arguments.encode(...)
  if #text > MOST_CALL_BYTES then
    errors.raise("full", "%s: a call to another process may not pass 15 MiB", method.what)
  end
  if method.returns then return self.forwarder:request(text, true) end
  self.forwarder:tell(text)
end

---Calls `on_line` for each line of a 200's body as it comes, and raises on any other reply.
---@param given eddy.RequestOptions
---@param on_line fun(line: string)
---@param load? "service"
function Link.read_lines(given, on_line, load)
  given.timeout, given.redirects = false, false
  local reply = client.perform(given, bytes.line_splitter(on_line), load)
  if reply.status ~= 200 then error(client.status_error(given.body and "POST" or "GET", given.url, reply)) end
end

---@package
---@param batch eddy.LinkBatch
---@param line string
function Link:take_outcome(batch, line)
  if line == "[]" then
    batch.is_taken = true
    return self.changed:notify()
  end
  local number, ok, value = arguments.spread(json.decode(line))
  local request = batch.open[number]
  batch.open[number] = nil
  if ok then return request and request.success(value) end
  local err = rawset(errors.bare(value.kind, value.message), "value", value.value)
  if request then return request.failure(err) end
  guard.report(self.what .. ": a call was refused", err)
end

---Fails the batch's futures, and takes their calls out of it.
---@package
---@param batch eddy.LinkBatch
---@param fault eddy.Error
function Link:fail_requests(batch, fault)
  if not next(batch.open) then return end
  local failed, staying = {}, {}
  for _, request in pairs(batch.open) do
    failed[request.place] = request
  end
  for place, text in ipairs(batch.texts) do
    if failed[place] then
      failed[place].failure(
        lifecycle.caused(fault) and fault or errors.bare("io", self.what .. " is down: " .. fault.message)
      )
    else
      staying[#staying + 1] = text
    end
  end
  batch.texts, batch.open = staying, {}
end

---@param self eddy.ChannelLink
---@param batch eddy.LinkBatch
local function post(self, batch)
  self.id = self.id or require("eddy.base.crypto").random_id()
  local body = "[" .. table.concat(batch.texts, ",") .. "]"
  local request = { url = self.address .. "?link=" .. self.id, headers = self.headers, body = body }
  local ok, err = pcall(Link.read_lines, request, function(line) self:take_outcome(batch, line) end)
  if ok and batch.is_taken and not next(batch.open) then return end
  batch.fault = ok and errors.bare("io", "the reply was cut short") or errors.capture(err)
  self:fail_requests(batch, batch.fault)
  self.changed:notify()
end

---Fails the unsent calls that have a future, and keeps the others.
---@package
---@param fault eddy.Error
---@return integer count of those
function Link:break_off(fault)
  local staying, count = {}, 0
  for _, batch in ipairs(self.unsent) do
    self:fail_requests(batch, fault)
    staying[#staying + 1], count = batch.texts[1] and batch, count + #batch.texts
  end
  self.unsent = staying
  self.changed:notify()
  return count
end

---@package
---@return eddy.Error|false fault
function Link:send_batch()
  local batch = self.unsent[1]
  batch.is_sealed, batch.fault = true, false
  -- Answers may take long, so each batch's are read on a fiber of its own.
  fiber.spawn(post, self, batch)
  while not batch.is_taken and not batch.fault do
    self.changed:wait "a link"
  end
  if not batch.is_taken then return batch.fault end
  table.remove(self.unsent, 1)
  self.changed:notify()
  return false
end

---@param self eddy.ChannelLink
local function send_all(self)
  local failures = 0
  while self.is_held do
    self.changed:wait "a link"
  end
  while self.unsent[1] do
    local fault = self:send_batch()
    failures = fault and failures + 1 or 0
    if fault then
      self:break_off(fault)
    else
      self.outage:finish()
    end
    if fault and self.unsent[1] then self.outage:pause(fault.message, failures, "release") end
  end
end

---@param self eddy.ChannelLink
local function run_sender(self)
  local ok, err = xpcall(send_all, errors.capture, self)
  self.is_sending = false
  self.keepalive:set(false)
  if ok then return end
  local count = self:break_off(errors.capture(err))
  guard.report(self.what .. " failed", errors.capture(err))
  if count == 0 then return end
  require("eddy.runtime.log").error(("%s: %s may not have arrived"):format(self.what, errors.count(count, "call")))
  lifecycle.mark_failed()
end

---The batch that the next call joins. It waits while there is no space for one.
---@private
---@return eddy.LinkBatch
function Link:open_batch()
  local last = self.unsent[#self.unsent]
  if last and not last.is_sealed and last.bytes < BATCH_BYTES then return last end
  while #self.unsent >= MOST_UNSENT_BATCHES do
    self.changed:wait "a call to another process"
  end
  last = { texts = {}, bytes = 0, open = {}, is_sealed = false, is_taken = false, fault = false }
  self.unsent[#self.unsent + 1] = last
  return last
end

---@package
---@param text string
---@param answers? boolean
function Link:queue(text, answers)
  local batch, number = self:open_batch(), self.last_number + 1
  local place = #batch.texts + 1
  self.last_number, batch.texts[place], batch.bytes = number, ("[%d,%s]"):format(number, text), batch.bytes + #text
  if answers then
    local success, failure = actor.defer()
    batch.open[number] = { place = place, success = success, failure = failure }
    -- A caller waits for this answer, so try the connection now.
    self.outage:hurry()
  end
  if self.is_sending then return end
  self.is_sending = true
  self.keepalive:set(true)
  fiber.spawn(run_sender, self)
end

---By address. They outlast the declarations, so that a reload loses no call.
---@type table<string, eddy.ChannelLink>
local links = {}

---@param channel eddy.Channel
---@param address string the channel's own URL
---@param token? string
---@return eddy.ChannelLink
function Link.new(channel, address, token)
  local what = "the link to " .. url.without_secrets(address)
  local self = links[address]
    or setmetatable({
      what = what,
      address = address,
      headers = { authorization = token and "Bearer " .. token },
      outage = Outage.new(what),
      is_held = false,
      changed = wait.signal(),
      forwarder = Forwarder.new(),
      unsent = {},
      last_number = 0,
      id = false,
      is_sending = false,
      keepalive = Keepalive.new "work",
    }, Link)
  self.forwarder:declare(channel.name .. " link", function(...) self:queue(...) end)
  links[address] = self
  require("eddy.base.fingerprint").treat_as_name(self, what)
  return self
end

return Link
