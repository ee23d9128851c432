-- The parts of URLs.
local errors = require "eddy.base.errors"
local options = require "eddy.base.options"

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

---@alias eddy.FormFields table<string, string|number|boolean|(string|number|boolean)[]> a list repeats its name

---The fields as a query or a form's body has them, in the order of their names.
---@param fields eddy.FormFields
---@param what string "query" or "form"
---@return string
function url.encode_fields(fields, what)
  local parts = {}
  for name, given in pairs(fields) do
    local pairs_of_name = {}
    for index, value in ipairs(options.list(given) or { given }) do
      if type(value) == "table" or type(value) == "function" then
        local text = "the %s's %s must be text, a number, a boolean or a list of those"
        errors.raise("invalid", text, what, errors.show(name))
      end
      local text = type(value) == "string" and value or require("eddy.json").encode(value)
      pairs_of_name[index] = url.encode(tostring(name)) .. "=" .. url.encode(text)
    end
    parts[#parts + 1] = pairs_of_name[1] and table.concat(pairs_of_name, "&")
  end
  table.sort(parts)
  return table.concat(parts, "&")
end

---@param address string
---@param query eddy.FormFields
---@return string
function url.with_query(address, query)
  local text = url.encode_fields(query, "query")
  if text == "" then return address end
  address = address:match "^[^#]*"
  return address .. (address:find("?", 1, true) and "&" or "?") .. text
end

url.for_log = errors.show_url

---Without the password and the query. It is for this process's own addresses, whose paths are no secret.
---@param address string
---@return string
function url.without_secrets(address) return (address:match("^[^?#]*"):gsub("^(%a+://)[^/]*@", "%1")) end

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

---Whether a redirect stays with the same server. A move from HTTP to HTTPS on the standard ports does.
---@param from string
---@param to string
---@return boolean
function url.is_same_server(from, to)
  if url.host(from) ~= url.host(to) then return false end
  local move = ("%s%d %s%d"):format(from:match "^%a+", url.port(from), to:match "^%a+", url.port(to)):lower()
  return move == "http80 https443" or move:find "^(%w+) %1$" ~= nil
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
