-- The HTTP client: its options, redirects and retries. eddy.http.transfer makes each exchange.
local clock = require "eddy.runtime.clock"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local headers = require "eddy.http.headers"
local options = require "eddy.base.options"
local transfer = require "eddy.http.transfer"
local url = require "eddy.http.url"
local wait = require "eddy.runtime.wait"

local client = { restore = transfer.restore_reply }

local MOST_REDIRECTS, LONGEST_ASKED_PAUSE_S, SHOWN_BYTES = 10, 60, 200
local EXPECTS_BODY = { POST = true, PUT = true, PATCH = true }

---@class eddy.RequestOptions
---@field url? string
---@field method? string default: GET, or POST if there is a body
---@field query? eddy.FormFields added to the URL
---@field headers? eddy.Headers
---@field body? any a string goes as it is, anything else as JSON
---@field form? eddy.FormFields sent in place of a body, as a browser sends a form
---@field retry? eddy.RetryPolicy after no answer, a 5xx, a 408 or a 429
---@field cert_file? string a PEM file with the certificate to present
---@field key_file? string a PEM file with its key; default: `cert_file`
---@field timeout? eddy.Duration|false for the whole exchange, in real time; default 30 s
---@field check? boolean false returns a status of 400 or more rather than raise it
---@field redirects? boolean false returns a redirect rather than follow it
---@field ca_file? string the certificates to trust; default: `SSL_CERT_FILE`, else the system's
---@field max_body? integer the most bytes of a reply; default 256 MiB
---@field keeps_encoding? boolean for eddy's own requests: the reply is not unzipped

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
  cert_file = options.name,
  key_file = options.name,
  form = options.table,
  retry = function(value) return options.check("retry", value, require("eddy.runtime.retry").SCHEMA) end,
  max_body = options.count,
}

---@param method string
---@param address string
---@param reply eddy.Reply one whose status is a failure
---@return eddy.Error
function client.status_error(method, address, reply)
  local path, query = address:match "^%a+://[^/?#]*([^?#]*)([^#]*)"
  local start = reply.body:sub(1, SHOWN_BYTES + #address)
  -- Many servers repeat the target in an error's page.
  for _, secret in ipairs { path, query } do
    if #secret > 1 then start = start:gsub(secret:gsub("%p", "%%%0"), secret:sub(1, 1) .. "...") end
  end
  local shown = require("eddy.base.bytes").printable((start:sub(1, SHOWN_BYTES):gsub("%s+", " "):gsub(" $", "")))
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

---@param given eddy.RequestOptions
---@return eddy.Outgoing
local function first_request(given)
  local body, content_type = headers.body(given.body)
  if given.form then
    if given.body ~= nil then errors.raise("invalid", "a request takes a body or a form, not both") end
    body, content_type = url.encode_fields(given.form, "form"), headers.FORM
  end
  if given.key_file and not given.cert_file then errors.raise("invalid", "key_file needs cert_file") end
  local has_body = given.body ~= nil or given.form ~= nil
  local method = given.method and given.method:upper() or has_body and "POST" or "GET"
  return {
    method = method,
    url = given.query and url.with_query(given.url, given.query) or given.url --[[@as string]],
    headers = given.headers,
    body = (has_body or EXPECTS_BODY[method]) and body or nil,
    content_type = content_type,
    sends_certificate = true,
  }
end

---Sends the request, and those that it is redirected to, within one timeout.
---@param request eddy.Outgoing
---@param given eddy.RequestOptions
---@param on_data? fun(data: string)
---@param reason? "service"
---@return eddy.Reply
local function follow(request, given, on_data, reason)
  local began_ms, began_real_ms, spent_ms = clock.steady(), clock.real(), 0
  for _ = 0, MOST_REDIRECTS do
    local reply, location = transfer.run(request, given, spent_ms, on_data, reason)
    local redirected = location
      and given.redirects ~= false
      and require "eddy.http.redirect"(request, reply.status, location)
    if not redirected then return reply end
    request, spent_ms = redirected, math.max(clock.steady() - began_ms, clock.real() - began_real_ms)
  end
  return errors.raise("io", "%s %s: more than %d redirects", request.method, url.for_log(given.url), MOST_REDIRECTS)
end

---@param status integer
---@return boolean # whether the same request may succeed later
function client.is_temporary(status) return status >= 500 or status == 408 or status == 429 end

---@param reply eddy.Reply
---@return number? milliseconds the pause that its `Retry-After` asks for, up to a minute
function client.asked_pause_ms(reply)
  local asked = reply.headers["retry-after"]
  local seconds = asked and tonumber(asked:match "^%d+$")
  if asked and not seconds then
    local is_time, time = pcall(require("eddy.time").parse, asked)
    seconds = is_time and time and math.max(time - require("eddy.runtime.clock").now(), 0) / 1000 or nil
  end
  return seconds and math.min(seconds, LONGEST_ASKED_PAUSE_S) * 1000
end

---@param request eddy.Outgoing
---@param given eddy.RequestOptions
---@return eddy.Reply
local function follow_with_retries(request, given)
  local retry, policy = require "eddy.runtime.retry", given.retry --[[@as eddy.RetryPolicy]]
  local _, outcome = retry.loop(function()
    local ok, result = xpcall(follow, errors.capture, request, given)
    if ok then return client.is_temporary(result.status), result end
    local err = errors.capture(result)
    return err.kind == "io" or err.kind == "timeout", err
  end, function(_, failures, result)
    if not (retry.has_attempts_left(policy, failures) and fiber.can_wait()) then return false end
    local asked_ms = not errors.is(result) and client.asked_pause_ms(result) or 0
    wait.sleep(math.max(retry.pause_ms(policy, failures), asked_ms), "a retry")
  end)
  if errors.is(outcome) then error(outcome) end
  return outcome
end

---For options that are already checked.
---@param given eddy.RequestOptions
---@param on_data? fun(data: string) gets the body of a 200 piece by piece; while it waits, the rest is held back
---@param reason? "service" the reply may never end, so neither the virtual clock nor a drain waits for it
---@return eddy.Reply
function client.perform(given, on_data, reason)
  local request = first_request(given)
  local reply = given.retry and follow_with_retries(request, given) or follow(request, given, on_data, reason)
  if reply.status >= 400 and given.check ~= false then
    error(client.status_error(request.method, request.url, reply))
  end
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
