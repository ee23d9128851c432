-- The parts of URLs.
local errors = require "eddy.base.errors"

local url = {}

---@param character string
---@return string
local function escape(character) return ("%%%02X"):format(character:byte()) end

url.decode = require("eddy.base.address").unescape

---Text made safe for one segment of a path, or one name or value of a query.
---@param text string
---@return string
function url.encode(text) return (text:gsub("[^%w._~-]", escape)) end

---Of a repeated name, the last value counts.
---@param text string
---@return table<string, string>
function url.parse_query(text)
  local query, start = {}, 1
  if text:find("+", 1, true) then text = text:gsub("+", " ") end
  -- Plain searches, as the JIT compiles no pattern.
  while start <= #text do
    local after = text:find("&", start, true) or #text + 1
    local pair = text:sub(start, after - 1)
    local equals = pair:find("=", 1, true) or #pair + 1
    if pair ~= "" then query[url.decode(pair:sub(1, equals - 1))] = url.decode(pair:sub(equals + 1)) end
    start = after + 1
  end
  return query
end

---@param address string
---@param query table<string, string|number|boolean>
---@return string
function url.with_query(address, query)
  local parts = {}
  for name, value in pairs(query) do
    if type(value) == "table" or type(value) == "function" then
      errors.raise("invalid", "the query's %s must be text, a number or a boolean", errors.show(name))
    end
    local text = type(value) == "string" and value or require("eddy.json").encode(value)
    parts[#parts + 1] = url.encode(tostring(name)) .. "=" .. url.encode(text)
  end
  if #parts == 0 then return address end
  table.sort(parts)
  address = address:match "^[^#]*"
  return address .. (address:find("?", 1, true) and "&" or "?") .. table.concat(parts, "&")
end

---Without the password and the query, which may hold secrets.
---@param address string
---@return string
function url.for_log(address) return (address:match("^[^?#]*"):gsub("^(%a+://)[^/]*@", "%1")) end

---@param address string
---@return string host in lower case; an IPv6 one without its brackets
function url.host(address)
  local authority = url.for_log(address):match("^%a+://([^/]*)") or ""
  return (authority:match "^%[(.*)%]" or authority:match "^[^:]*"):lower()
end

---@param address string
---@return integer
function url.port(address)
  local port = url.for_log(address):match("^%a+://([^/]*)"):match ":(%d+)$"
  return tonumber(port) or address:lower():find "^https" and 443 or 80
end

---@param host string
---@return boolean
function url.is_loopback(host) return host == "localhost" or host == "::1" or host:find "^127%.%d+%.%d+%.%d+$" ~= nil end

---@type eddy.Check
function url.check(value)
  local is_url = type(value) == "string" and value:lower():find "^https?://[^/?#]" and not value:find "[%c ]"
  return is_url and value or nil, "a URL that starts with http:// or https:// and has no spaces"
end

return url
