-- The HTTP client. Each cell keeps its own connections open for reuse.
local Keepalive = require "eddy.runtime.keepalive"
local cell = require "eddy.runtime.cell"
local clock = require "eddy.runtime.clock"
local duration = require "eddy.base.duration"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local fiber = require "eddy.runtime.fiber"
local headers = require "eddy.http.headers"
local options = require "eddy.base.options"
local url = require "eddy.http.url"
local C = require("eddy.base.host").bind "net/client"

local client = {}

local DEFAULT_TIMEOUT_MS, DEFAULT_MOST_BYTES, SHOWN_BYTES = 30000, 256 * 1024 * 1024, 200
local EXPECTS_BODY = { POST = true, PUT = true, PATCH = true }

---@class eddy.RequestOptions
---@field url? string
---@field method? string default: GET, or POST if there is a body
---@field query? table<string, string|number|boolean> added to the URL
---@field headers? eddy.Headers
---@field body? any a string goes as it is, anything else as JSON
---@field timeout? eddy.Duration|false for the whole exchange, in real time; default 30 s
---@field check? boolean false returns a status of 400 or more rather than raise it
---@field redirects? boolean false returns a redirect rather than follow it
---@field ca_file? string the certificates to trust; default: `SSL_CERT_FILE`, else the system's
---@field max_body? integer the most bytes of a reply; default 256 MiB
---@field package keeps_encoding? boolean for eddy's own requests: the reply is not unzipped

client.SCHEMA = {
  url = url.check,
  method = options.satisfying(
    'a method such as "PUT"',
    function(value) return type(value) == "string" and value:find(headers.TOKEN) end
  ),
  query = options.table,
  headers = options.table,
  body = options.any,
  timeout = options.or_false(options.interval),
  check = options.boolean,
  redirects = options.boolean,
  ca_file = options.name,
  max_body = options.count,
}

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
function client.restore(fields) setmetatable(fields or {}, Reply) end

---@class eddy.Transfer
---@field given eddy.RequestOptions
---@field method string
---@field body string? libcurl reads it until the end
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
local function timeout_of(given) return given.timeout ~= false and math.ceil(given.timeout or DEFAULT_TIMEOUT_MS) or 0 end

---@param transfer eddy.Transfer
local function wake(transfer)
  if transfer.waiter.argument == transfer then fiber.wake(transfer.waiter) end
end

---@param transfer eddy.Transfer
---@param streams boolean
---@return number token
local function start(transfer, streams)
  native = native or C.client_new(cell.handle)
  if native == nil then errors.raise("io", "the HTTP client needs libcurl; Debian's package is libcurl4") end
  local given = transfer.given
  local body, content_type = headers.body(given.body)
  -- To libcurl, a header with no value removes its own, and one that ends in a semicolon is empty.
  local lines = headers.format(given.headers, content_type ~= "" and content_type or "content-type:\r\n")
  if lines:find(": \r\n", 1, true) then lines = lines:gsub("%f[^%z\n]([^:]*): \r\n", "%1;\r\n") end
  local address = given.query and url.with_query(given.url, given.query) or given.url --[[@as string]]
  local ca_file = given.ca_file or os.getenv "SSL_CERT_FILE"
  transfer.body = (given.body ~= nil or EXPECTS_BODY[transfer.method]) and body or nil
  local token = cell.listen(function() wake(transfer) end)
  wanted.skips_proxy, wanted.follows_redirects = url.is_loopback(url.host(address)), given.redirects ~= false
  wanted.timeout_ms, wanted.most_reply_bytes =
    math.min(timeout_of(given), 2 ^ 31 - 1), given.max_body or DEFAULT_MOST_BYTES
  wanted.method, wanted.url, wanted.headers, wanted.ca_file = transfer.method, address, lines, ca_file
  wanted.body, wanted.body_size, wanted.streams, wanted.unzips = transfer.body, #body, streams, not given.keeps_encoding
  transfer.handle = C.transfer_start(native, wanted, token)
  return token
end

---@param transfer eddy.Transfer
---@param got any `struct transfer_reply`
local function raise_failure(transfer, got)
  local what = transfer.method .. " " .. url.for_log(transfer.given.url)
  if (got.outcome == C.TRANSFER_TIMED_OUT or transfer.has_expired) and transfer.given.timeout ~= false then
    errors.raise("timeout", "%s timed out after %s", what, duration.format(timeout_of(transfer.given)))
  elseif got.outcome == C.TRANSFER_TOO_LARGE then
    errors.raise(
      "full",
      "%s: the reply is over %d bytes (max_body)",
      what,
      transfer.given.max_body or DEFAULT_MOST_BYTES
    )
  end
  errors.raise(got.outcome == C.TRANSFER_INVALID and "invalid" or "io", "%s: %s", what, ffi.string(got.error))
end

---@param transfer eddy.Transfer
local function expire(transfer)
  transfer.alarm, transfer.has_expired = false, true
  wake(transfer)
end

local served_in_process = Keepalive.new "service"

---Waits on a handler of this process, for which the virtual clock must be free to move.
---@param transfer eddy.Transfer
local function wait_in_process(transfer)
  local timeout_ms = timeout_of(transfer.given)
  if timeout_ms > 0 and not transfer.alarm then transfer.alarm = clock.alarm(timeout_ms, expire, transfer) end
  local waiter = fiber.prepare "an HTTP request"
  transfer.keepalive:set(false)
  served_in_process:add(1)
  local ok, err = pcall(fiber.suspend, waiter, nil, transfer)
  served_in_process:add(-1)
  transfer.keepalive:set(true)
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

---@param transfer eddy.Transfer
---@param on_data? fun(data: string)
---@return eddy.Reply
local function await_reply(transfer, on_data)
  while true do
    local got = C.transfer_reply(transfer.handle)
    if on_data and got.body_size > 0 and got.status == 200 then
      local data = ffi.string(got.body, got.body_size)
      C.transfer_consume(transfer.handle)
      on_data(data)
    elseif got.outcome == C.TRANSFER_RUNNING and transfer.has_expired then
      raise_failure(transfer, got)
    elseif got.outcome == C.TRANSFER_RUNNING and got.is_in_process then
      wait_in_process(transfer)
    elseif got.outcome == C.TRANSFER_RUNNING then
      fiber.suspend(fiber.prepare "an HTTP request", nil, transfer)
    elseif got.outcome == C.TRANSFER_DONE then
      return reply_of(got)
    else
      raise_failure(transfer, got)
    end
  end
end

---@param method string
---@param address string
---@param reply eddy.Reply one whose status is a failure
---@return eddy.Error
function client.status_error(method, address, reply)
  local shown = require("eddy.base.bytes").printable((reply.body:sub(1, SHOWN_BYTES):gsub("%s+", " "):gsub(" $", "")))
  local message = ("%s %s answered %d%s"):format(
    method,
    url.for_log(address),
    reply.status,
    shown ~= "" and ": " .. shown or ""
  )
  local err = errors.new("failed", message) --[[@as table]]
  err.status, err.reply = reply.status, reply
  return err
end

---For options that are already checked.
---@param given eddy.RequestOptions
---@param on_data? fun(data: string) gets the body of a 200 piece by piece; while it waits, the rest is held back
---@param load? "service" the reply may never end, so neither the virtual clock nor a drain waits for it
---@return eddy.Reply
function client.perform(given, on_data, load)
  local method = given.method and given.method:upper() or given.body ~= nil and "POST" or "GET"
  local keepalive = Keepalive.new(load or "io")
  local transfer = { given = given, method = method, keepalive = keepalive, waiter = fiber.prepare "an HTTP request" }
  local token = start(transfer, on_data ~= nil)
  keepalive:set(true)
  local ok, reply = pcall(await_reply, transfer, on_data)
  keepalive:set(false)
  if transfer.alarm then clock.clear(transfer.alarm) end
  cell.unlisten(token)
  C.transfer_free(transfer.handle)
  if not ok then error(reply, 0) end
  if reply.status >= 400 and given.check ~= false then error(client.status_error(method, given.url, reply)) end
  return reply
end

---@param given eddy.RequestOptions
---@return eddy.Reply
function client.request(given)
  local checked = options.check("http.request", given, client.SCHEMA)
  options.argument("http.request: url", url.check, checked.url)
  return client.perform(checked)
end

---@param method string
---@param address string
---@param body any
---@param given? eddy.RequestOptions
---@return eddy.Reply
function client.call(method, address, body, given)
  local what = "http." .. method:lower()
  local checked = options.check(what, given, client.SCHEMA)
  checked.method, checked.url = method, options.argument(what .. ": the first argument", url.check, address)
  if body ~= nil then checked.body = body end
  return client.perform(checked)
end

return client
