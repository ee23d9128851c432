-- One request of the HTTP client and its reply, by libcurl. Each cell keeps its own connections open for reuse.
local Keepalive = require "eddy.runtime.keepalive"
local cell = require "eddy.runtime.cell"
local clock = require "eddy.runtime.clock"
local duration = require "eddy.base.duration"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local fiber = require "eddy.runtime.fiber"
local headers = require "eddy.http.headers"
local url = require "eddy.http.url"
local C = require("eddy.base.host").bind "net/client"

local transfer = {}

local DEFAULT_TIMEOUT_MS, DEFAULT_MOST_BYTES = 30000, 256 * 1024 * 1024

---The parts of a request that a redirect may change.
---@class eddy.Outgoing
---@field method string
---@field url string
---@field headers? eddy.Headers
---@field body? string libcurl reads it until the transfer ends
---@field content_type string the header line for the body, unless `headers` has one
---@field sends_certificate boolean

---@class eddy.Reply
---@field status integer
---@field headers table<string, any> by lower-case name
---@field body string
local Reply = { __stored_as = "reply" }
Reply.__index = Reply

---@return any
function Reply:json()
  errors.require_colon(self, Reply, "reply:json")
  return require("eddy.json").decode(self.body)
end

---Makes a reply again of its fields, after they were stored.
---@param fields? table
function transfer.restore_reply(fields) setmetatable(fields or {}, Reply) end

---@class eddy.Transfer
---@field given eddy.RequestOptions
---@field request eddy.Outgoing
---@field left_ms number of its timeout; 0 for none
---@field handle ffi.cdata*
---@field waiter eddy.Fiber
---@field keepalive eddy.Keepalive
---@field alarm? eddy.Alarm|false its timeout in virtual time
---@field has_expired? boolean

---@type ffi.cdata*?
local native
local wanted = ffi.new "struct transfer_request" --[[@as any]]

---@param given table checked options
---@return number milliseconds 0 for none
local function timeout_of(given)
  local timeout_ms = given.retry and given.retry.timeout or given.timeout
  return timeout_ms ~= false and math.ceil(timeout_ms or DEFAULT_TIMEOUT_MS) or 0
end

---@param self eddy.Transfer
local function wake(self)
  if self.waiter.argument == self then fiber.wake(self.waiter) end
end

---@param self eddy.Transfer
---@param streams boolean
---@return number token
local function start(self, streams)
  native = native or C.client_new(cell.handle)
  if native == nil then errors.raise("io", "the HTTP client needs libcurl; Debian's package is libcurl4") end
  local request, given = self.request, self.given
  -- To libcurl, a header with no value removes its own, and one that ends in a semicolon is empty.
  local lines =
    headers.format(request.headers, request.content_type ~= "" and request.content_type or "content-type:\r\n")
  if lines:find(": \r\n", 1, true) then lines = lines:gsub("%f[^%z\n]([^:]*): \r\n", "%1;\r\n") end
  local ca_file = given.ca_file or os.getenv "SSL_CERT_FILE"
  local token = cell.listen(function() wake(self) end)
  wanted.method, wanted.url, wanted.headers = request.method, request.url, lines
  wanted.body, wanted.body_size = request.body, #(request.body or "")
  wanted.timeout_ms, wanted.most_reply_bytes = math.min(self.left_ms, 2 ^ 31 - 1), given.max_body or DEFAULT_MOST_BYTES
  wanted.ca_file, wanted.key_file = ca_file, given.key_file
  wanted.cert_file = request.sends_certificate and given.cert_file or nil
  wanted.skips_proxy = url.is_loopback(url.host(request.url))
  wanted.streams, wanted.unzips = streams, not given.keeps_encoding
  self.handle = C.transfer_start(native, wanted, token)
  return token
end

---@param self eddy.Transfer
---@param got any `struct transfer_reply`
local function raise_failure(self, got)
  local what = self.request.method .. " " .. url.for_log(self.request.url)
  if (got.outcome == C.TRANSFER_TIMED_OUT or self.has_expired) and self.left_ms > 0 then
    errors.raise("timeout", "%s timed out after %s", what, duration.format(timeout_of(self.given)))
  elseif got.outcome == C.TRANSFER_TOO_LARGE then
    errors.raise("full", "%s: the reply is over %d bytes (max_body)", what, self.given.max_body or DEFAULT_MOST_BYTES)
  end
  errors.raise(got.outcome == C.TRANSFER_INVALID and "invalid" or "io", "%s: %s", what, ffi.string(got.error))
end

---@param self eddy.Transfer
local function expire(self)
  self.alarm, self.has_expired = false, true
  wake(self)
end

local served_in_process = Keepalive.new "service"

---Waits on a handler of this process, for which the virtual clock must be free to move.
---@param self eddy.Transfer
local function wait_in_process(self)
  if self.left_ms > 0 and not self.alarm then self.alarm = clock.alarm(self.left_ms, expire, self) end
  local waiter = fiber.prepare "an HTTP request"
  self.keepalive:set(false)
  served_in_process:add(1)
  local ok, err = pcall(fiber.suspend, waiter, nil, self)
  served_in_process:add(-1)
  self.keepalive:set(true)
  if not ok then error(err, 0) end
end

---@param got any `struct transfer_reply`
---@return eddy.Reply
local function reply_of(got)
  local head = ffi.string(got.head, got.head_size)
  -- A server may fold a long value over several lines.
  if head:find("\n ", 1, true) or head:find("\n\t", 1, true) then head = head:gsub("\r?\n[ \t]+", " ") end
  local fields, body = headers.parse(head), ffi.string(got.body, got.body_size)
  -- libcurl has unzipped the body, so these would mislead whoever it is passed on to.
  if fields["content-encoding"] and body ~= "" then
    fields["content-encoding"], fields["content-length"] = nil, nil
  end
  return setmetatable({ status = got.status, headers = fields, body = body }, Reply)
end

---@param self eddy.Transfer
---@param on_data? fun(data: string)
---@return eddy.Reply reply
---@return string? location
local function await_reply(self, on_data)
  while true do
    local got = C.transfer_reply(self.handle)
    if on_data and got.body_size > 0 and got.status == 200 then
      local data = ffi.string(got.body, got.body_size)
      C.transfer_consume(self.handle)
      on_data(data)
    elseif got.outcome == C.TRANSFER_RUNNING and self.has_expired then
      raise_failure(self, got)
    elseif got.outcome == C.TRANSFER_RUNNING and got.is_in_process then
      wait_in_process(self)
    elseif got.outcome == C.TRANSFER_RUNNING then
      fiber.suspend(fiber.prepare "an HTTP request", nil, self)
    elseif got.outcome == C.TRANSFER_DONE then
      return reply_of(got), got.location ~= nil and ffi.string(got.location) or nil
    else
      raise_failure(self, got)
    end
  end
end

---@param request eddy.Outgoing
---@param given eddy.RequestOptions
---@param spent_ms number how much of the timeout earlier redirects have used
---@param on_data? fun(data: string)
---@param reason? "service" what it keeps the process alive as; default "io"
---@return eddy.Reply reply
---@return string? location its `Location` header as an absolute URL, if its status is 3xx
function transfer.run(request, given, spent_ms, on_data, reason)
  local timeout_ms = timeout_of(given)
  local self = {
    request = request,
    given = given,
    left_ms = timeout_ms > 0 and math.max(math.ceil(timeout_ms - spent_ms), 1) or 0,
    keepalive = Keepalive.new(reason or "io"),
    waiter = fiber.prepare "an HTTP request",
  }
  local token = start(self, on_data ~= nil)
  self.keepalive:set(true)
  local ok, reply, location = pcall(await_reply, self, on_data)
  self.keepalive:set(false)
  if self.alarm then clock.clear(self.alarm) end
  cell.unlisten(token)
  C.transfer_free(self.handle)
  if not ok then error(reply, 0) end
  return reply, location
end

return transfer
