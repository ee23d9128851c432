-- An Azure Storage account, from its connection string. No error repeats any of that, since it holds secrets.
local bytes = require "eddy.base.bytes"
local errors = require "eddy.base.errors"
local options = require "eddy.base.options"
local url = require "eddy.http.url"

local account = {}

---@class eddy.AzureAccount
---@field endpoint string the Queue service's URL, with no slash at the end
---@field name? string with `key`
---@field key? string
---@field sas? string a query, in place of those

local DEFAULT_VARIABLE = "AZURE_STORAGE_CONNECTION_STRING"

-- Every emulator has this account, which Microsoft publishes.
local EMULATOR = {
  accountname = "devstoreaccount1",
  accountkey = "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw==",
  queueendpoint = "http://127.0.0.1:10001/devstoreaccount1",
}

---@param text string
---@return table<string, string> by lower-case name
local function split(text)
  local fields = {}
  -- Some readers of .env files leave the quotes on.
  local _, unquoted = text:match "^%s*([\"'])(.*)%1%s*$"
  for name, value in (unquoted or text):gmatch "([^;=%s]+)%s*=%s*([^;]*)" do
    fields[name:lower()] = value:match "^.*%S"
  end
  return (fields.usedevelopmentstorage or ""):lower() == "true" and EMULATOR or fields
end

---@param text string
---@return eddy.AzureAccount?
---@return string? fault completes "the connection string ..."
function account.parse(text)
  local fields = split(text)
  local name, endpoint, sas = fields.accountname, fields.queueendpoint, fields.sharedaccesssignature
  if name and not name:find "^%w+$" then return nil, "has an AccountName that is not letters and digits" end
  if not endpoint and not name then return nil, "has neither a QueueEndpoint nor an AccountName" end
  endpoint = endpoint
    or ("%s://%s.queue.%s"):format(
      fields.defaultendpointsprotocol or "https",
      name,
      fields.endpointsuffix or "core.windows.net"
    )
  if not url.check(endpoint) or endpoint:find "[?#]" then return nil, "has an endpoint that is not a plain URL" end
  endpoint = endpoint:gsub("/+$", "")
  if sas and sas:find "[%c #]" then return nil, "has a SharedAccessSignature that is not a URL's query" end
  if sas then return { endpoint = endpoint, sas = sas:gsub("^%?", "") } end
  if not (name and fields.accountkey) then
    return nil, "needs an AccountName and an AccountKey, or a SharedAccessSignature"
  end
  local key = bytes.from_base64(fields.accountkey)
  if not key then return nil, "has an AccountKey that is not base64" end
  return { endpoint = endpoint, name = name, key = key }
end

---@param what string the address that needs it
---@param variable? string names the environment variable that holds the connection string
---@return eddy.AzureAccount
function account.from_environment(what, variable)
  variable = variable or DEFAULT_VARIABLE
  local text = os.getenv(variable) or ""
  if text == "" then errors.raise("invalid", "%s needs a connection string in %s", what, variable) end
  local parsed, fault = account.parse(text)
  return parsed or errors.raise("invalid", "%s: the connection string in %s %s", what, variable, fault)
end

---An option's check, for the name of that variable.
---@type eddy.Check
function account.check_variable(value)
  -- The usual error would show the value, which may be the connection string itself.
  if type(value) == "string" and value:find "^[%a_][%w_]*$" then return value end
  errors.raise("invalid", "connection must be the name of an environment variable that holds a connection string")
end

local is_queue_name = options.satisfying(
  "3 to 63 lower-case letters, digits and single hyphens between them",
  function(value)
    local fits = type(value) == "string" and #value >= 3 and #value <= 63
    return fits and value:find "^[%l%d][%l%d-]*[%l%d]$" and not value:find "%-%-"
  end
)

---@param name any
---@return string address
function account.address(name) return "azure:" .. options.argument("the name of an Azure queue", is_queue_name, name) end

return account
