-- Which NATS servers to use, and as whom. The variables are those of the `nats` command.
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local secrets = require "eddy.base.secrets"

require("eddy.base.host").bind "net/nats"

local VARIABLES = { user = "NATS_USER", password = "NATS_PASSWORD", token = "NATS_TOKEN" }
local FILES =
  { credentials_file = "NATS_CREDS", ca_file = "NATS_CA", certificate_file = "NATS_CERT", key_file = "NATS_KEY" }

local server = {}

---@type string?
local default_url

---@param url string the servers to use if NATS_URL is not set
function server.set_default(url) default_url = url end

---@param name string
---@return string?
local function variable(name)
  local value = os.getenv(name)
  return value ~= "" and value or nil
end

---@param url string
---@return string # without credentials
function server.show(url) return (url:gsub("[^,]+", secrets.without_login)) end

---@param what string where the URL came from
---@param url string one, or several with commas between them
---@return string url
function server.check(what, url)
  for one in (server.show(url) .. ","):gmatch "%s*(.-)%s*," do
    local scheme, rest = one:match "^(%a+)://(.*)$"
    local place = rest or one
    local host, port = place:match "^(.*):(%d+)$"
    local is_host = (host or place):find "^[%w._-]+$" or (host or place):find "^%[[%x:.]+%]$"
    if scheme and scheme ~= "nats" and scheme ~= "tls" or not is_host or tonumber(port or 1) > 65535 then
      errors.raise(
        "invalid",
        "%s must be nats://HOST:PORT or tls://HOST:PORT, or several with commas between them",
        what
      )
    end
  end
  for _, name in pairs(FILES) do
    local path = variable(name)
    if path then
      local file, fault = io.open(path)
      if not file then
        errors.raise("invalid", "%s: %s", name, fault)
      else
        file:close()
      end
    end
  end
  return url
end

---The servers of `nats:` addresses.
---@param address string
---@return string url
function server.of_addresses(address)
  local url = variable "NATS_URL"
  if url then return server.check("NATS_URL", url) end
  return default_url or errors.raise("invalid", "%s needs NATS_URL, such as nats://127.0.0.1:4222", address)
end

---@param url string
---@return ffi.cdata* settings `struct nats_settings`
---@return table anchors what it points to
function server.settings(url)
  local servers, given = {}, {}
  for one in url:gmatch "[^,%s]+" do
    servers[#servers + 1] = one
  end
  given.servers, given.server_count = ffi.new("const char *[?]", #servers, servers), #servers
  for field, name in pairs(VARIABLES) do
    given[field] = variable(name)
  end
  for field, name in pairs(FILES) do
    given[field] = variable(name)
  end
  given.needs_tls = url:find "tls://" ~= nil or (given.ca_file or given.certificate_file) ~= nil
  return ffi.new("struct nats_settings", given), { servers, given }
end

return server
