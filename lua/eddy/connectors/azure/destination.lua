-- `azure:QUEUE` as a destination: each result is one message.
local Encoder = require "eddy.format.encoder"
local Queue = require "eddy.connectors.azure.queue"
local account = require "eddy.connectors.azure.account"
local bytes = require "eddy.base.bytes"
local errors = require "eddy.base.errors"
local options = require "eddy.base.options"

local SCHEMA = Encoder.extend {
  encoding = options.one_of("base64", "text"),
  connection = account.check_variable,
  concurrency = options.count,
}
-- The codes that blame the message. Any other, such as AccountRequiresHttps, would be the same for every message, and
-- so ends the run.
local REFUSALS =
  { MessageTooLarge = true, RequestBodyTooLarge = true, InvalidXmlDocument = true, InvalidXmlNodeValue = true }
-- Valid in JSON, and not in XML.
local NOT_XML = { ["\239\191\190"] = "\\ufffe", ["\239\191\191"] = "\\uffff" }

---@param queue eddy.AzureQueue
---@param address string
---@param encoding string
---@param line string
---@return eddy.Error|false refusal
local function deliver(queue, address, encoding, line)
  local text = encoding == "base64" and bytes.base64(line) or line:gsub("\239\191[\190\191]", NOT_XML)
  if #text > Queue.MOST_MESSAGE_BYTES then
    local message = "%s takes messages of up to %d bytes, and this one has %d as %s"
    return errors.bare("invalid", message:format(address, Queue.MOST_MESSAGE_BYTES, #text, encoding))
  end
  local ok, err = pcall(queue.send, queue, text)
  if ok then return false end
  if not REFUSALS[rawget(errors.capture(err), "code")] then error(err, 0) end
  return errors.capture(err)
end

---@param name string
---@param given? { encoding?: "base64"|"text", connection?: string, concurrency?: integer }
---@return eddy.Target
local function new(name, given)
  local address = account.address(name)
  local checked = options.check(address, given, SCHEMA)
  local found, encoding = account.from_environment(address, checked.connection), checked.encoding or "base64"
  local encoder = Encoder.new(address, checked)
  local function open()
    local queue = Queue.new(found, name)
    local function deliver_line(line) return deliver(queue, address, encoding, line) end
    return require("eddy.stream.message_destination").new(deliver_line, queue.outage, checked.concurrency, encoder)
  end
  return {
    name = table.concat({ address, encoding, checked.connection or "", checked.concurrency or 1 }, "\n")
      .. encoder.name,
    open = open,
  }
end

return { new = new }
