-- One queue of Azure Storage, over the Queue service's REST API. Each call waits, and outlasts outages and throttling.
local Outage = require "eddy.runtime.outage"
local bytes = require "eddy.base.bytes"
local client = require "eddy.http.client"
local crypto = require "eddy.base.crypto"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local url = require "eddy.http.url"
local C = require("eddy.base.host").bind("base/clock", "base/memory", "net/xml")

local VERSION, XML, TIMEOUT_MS = "2021-02-12", "application/xml", 15000
local PASSING_STATUSES, PASSING_CODES = { [408] = true, [429] = true }, { QueueBeingDeleted = true }
local XML_ESCAPES = { ["&"] = "&amp;", ["<"] = "&lt;", [">"] = "&gt;", ["\r"] = "&#13;" }

---@class eddy.AzureQueue
---@field outage eddy.Outage
---@field private account eddy.AzureAccount
---@field private name string
local Queue = { MOST_MESSAGE_BYTES = 65536, MOST_FETCHED = 32, MOST_REQUESTS = 32 }
Queue.__index = Queue

---@class eddy.AzureRequest
---@field method string
---@field path string below the queue
---@field query table<string, string|integer> with lower-case names
---@field body? string
---@field on_delay? fun(may_have_acted: boolean) makes it a read, which a drain gives up; told that a try has failed

---A request that the service has turned down.
---@class eddy.AzureError: eddy.Error
---@field status? integer
---@field code? string such as "QueueNotFound"

---@param account eddy.AzureAccount
---@param name string
---@return eddy.AzureQueue
function Queue.new(account, name)
  local outage = Outage.new("azure:" .. name)
  return setmetatable({ account = account, name = name, outage = outage }, Queue)
end

---Epoch milliseconds, also under the virtual clock, since the service goes by the real one.
---@return number
function Queue.real_now() return (C.clock_epoch_ms()) end

---@param document string
---@param record string the name of an element
---@return table<string, string>[]? records the texts within each such element; nil if it is not XML
local function read_records(document, record)
  local list = C.xml_flatten(document, #document)
  if list == nil then return nil end
  local records, fields, at = {}, {}, list
  while at[0] ~= 0 do
    local name = ffi.string(at)
    fields[name] = ffi.string(at + #name + 1)
    at = at + #name + #fields[name] + 2
    if name == record then
      records[#records + 1], fields = fields, {}
    end
  end
  C.free(list)
  return records
end

---@private
---@param request eddy.AzureRequest
---@param address string without the query
---@param date string
---@return string
function Queue:sign(request, address, date)
  local body, parameters = request.body, {}
  for name, value in pairs(request.query) do
    parameters[#parameters + 1] = "\n" .. name .. ":" .. value
  end
  table.sort(parameters)
  -- The empty lines stand for the standard headers that are not sent.
  local signed = ("%s\n\n\n%s\n\n%s\n\n\n\n\n\n\nx-ms-date:%s\nx-ms-version:%s\n/%s%s%s"):format(
    request.method,
    body and #body or "",
    body and XML or "",
    date,
    VERSION,
    self.account.name,
    address:match "^%a+://[^/]*(.*)$",
    table.concat(parameters)
  )
  return ("SharedKey %s:%s"):format(self.account.name, bytes.base64(crypto.hmac("SHA256", self.account.key, signed)))
end

---@private
---@param request eddy.AzureRequest
---@return boolean answered
---@return any reply_or_error
function Queue:try(request)
  local account, date = self.account, os.date("!%a, %d %b %Y %H:%M:%S GMT", Queue.real_now() / 1000) --[[@as string]]
  local address = account.endpoint .. "/" .. self.name .. request.path
  local headers = { ["x-ms-date"] = date, ["x-ms-version"] = VERSION }
  if request.body then headers["content-type"] = XML end
  if account.key then headers.authorization = self:sign(request, address, date) end
  -- With a signature, Azure would otherwise answer in the version of its `sv`.
  if account.sas then request.query["api-version"] = VERSION end
  return pcall(client.perform, {
    method = request.method,
    url = account.sas and address .. "?" .. account.sas or address,
    query = request.query,
    body = request.body,
    headers = headers,
    timeout = TIMEOUT_MS,
    redirects = false,
    check = false,
  })
end

---@private
---@param reply eddy.Reply
---@return eddy.AzureError
function Queue:error_of(reply)
  local detail = (read_records(reply.body, "Error") or {})[1] or {}
  local code = reply.headers["x-ms-error-code"] or detail.Code
  local reason = (code and " " .. code or "") .. (detail.Message and ": " .. detail.Message:match "^[^\n]*" or "")
  -- It tells a skewed clock from a wrong key. What follows its first line, or a quote, can hold a signature.
  local why = detail.AuthenticationErrorDetail
  if why then reason = reason .. " " .. (why:find "[Ss]ignature" and why:match "^[^\n']*" or why:match "^[^\n]*") end
  local err = errors.bare("io", ("azure:%s answered %d%s"):format(self.name, reply.status, bytes.readable(reason)))
  return rawset(rawset(err, "status", reply.status), "code", code)
end

---Raises an `eddy.AzureError` for any answer but success, unless its code is one of `expected`.
---@private
---@param request eddy.AzureRequest
---@param expected? table<string, boolean>
---@return eddy.Reply? reply nil for an expected error
function Queue:call(request, expected)
  local reply = self.outage:retry(function()
    local answered, reply = self:try(request)
    if not answered and reply.kind ~= "io" and reply.kind ~= "timeout" then error(reply, 0) end
    local err = not answered and reply or reply.status >= 300 and self:error_of(reply)
    if
      not err or answered and err.status < 500 and not PASSING_STATUSES[err.status] and not PASSING_CODES[err.code]
    then
      return nil, err or reply
    end
    if request.on_delay then request.on_delay(not answered or err.status >= 500 and err.code ~= "ServerBusy") end
    return err.message
  end, request.on_delay and "drain" or "release")
  if not errors.is(reply) then return reply end
  if not (expected and expected[reply.code]) then error(reply) end
end

local NO_QUEUE = { QueueNotFound = true }
local NOT_HELD = { QueueNotFound = true, MessageNotFound = true, PopReceiptMismatch = true }

---Hides up to `count` messages from other consumers.
---@param count integer
---@param lease_s integer
---@param on_delay fun(may_have_acted: boolean)
---@return table<string, string>[]? messages the fields of each; nil if there is no such queue
function Queue:receive(count, lease_s, on_delay)
  local query = { numofmessages = count, visibilitytimeout = lease_s }
  local reply = self:call({ method = "GET", path = "/messages", query = query, on_delay = on_delay }, NO_QUEUE)
  if not reply then return nil end
  local messages = read_records(reply.body, "QueueMessage")
  for _, message in ipairs(messages or {}) do
    if not (message.MessageId and message.PopReceipt and tonumber(message.DequeueCount)) then messages = nil end
  end
  return messages or error(errors.bare("io", ("azure:%s did not answer with a list of messages"):format(self.name)))
end

---@param on_delay fun()
---@return number # at least as many as there are, hidden ones too
function Queue:count(on_delay)
  local reply = self:call({ method = "GET", path = "", query = { comp = "metadata" }, on_delay = on_delay }, NO_QUEUE)
  return reply and tonumber(reply.headers["x-ms-approximate-messages-count"]) or 0
end

---@param id string
---@param receipt string
---@param hidden_s integer
---@return string? receipt the next one; nil if the message is no longer held with this one
function Queue:hide(id, receipt, hidden_s)
  local query = { popreceipt = receipt, visibilitytimeout = hidden_s }
  local reply = self:call({ method = "PUT", path = "/messages/" .. url.encode(id), query = query }, NOT_HELD)
  return reply and reply.headers["x-ms-popreceipt"]
end

---@param id string
---@param receipt string
---@return boolean was_held
function Queue:delete(id, receipt)
  local request = { method = "DELETE", path = "/messages/" .. url.encode(id), query = { popreceipt = receipt } }
  return self:call(request, NOT_HELD) ~= nil
end

---Adds a message that never expires, and makes the queue if need be.
---@param text string
function Queue:send(text)
  local body = "<QueueMessage><MessageText>" .. text:gsub("[&<>\r]", XML_ESCAPES) .. "</MessageText></QueueMessage>"
  local request = { method = "POST", path = "/messages", query = { messagettl = -1 }, body = body }
  if self:call(request, NO_QUEUE) then return end
  self:call({ method = "PUT", path = "", query = {} }, { QueueAlreadyExists = true })
  self:call(request)
end

return Queue
