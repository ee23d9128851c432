-- Hosts and ports, as users write them.
local ffi = require "ffi"
local C = require("eddy.base.host").bind "net/tcp"

local endpoint = {}

---@class eddy.Endpoint
---@field host string
---@field port integer

---Takes "HOST:PORT", "[IPv6]:PORT", ":PORT" or a port. A host left out is 127.0.0.1.
---@type eddy.Check
function endpoint.check(value)
  local text = type(value) == "number" and tostring(value) or type(value) == "string" and value or ""
  local host, port = text:match "^%[(%x*:[%w:.%%]+)%]:(%d+)$"
  if not host then
    host, port = (text:find "^%d+$" and ":" .. text or text):match "^([%w._-]*):(%d+)$"
  end
  if not port or tonumber(port) > 65535 then return nil, '"HOST:PORT" or a port from 0 to 65535' end
  return { host = host == "" and "127.0.0.1" or host:lower(), port = tonumber(port) }
end

---@param place eddy.Endpoint
---@return string
function endpoint.format(place)
  return (place.host:find(":", 1, true) and "[" .. place.host .. "]" or place.host) .. ":" .. place.port
end

local name = ffi.new "struct tcp_name" --[[@as any]]

---@param descriptor integer
---@param of_peer boolean the other end rather than this one
---@return eddy.Endpoint
function endpoint.of(descriptor, of_peer)
  C.tcp_name(descriptor, of_peer, name)
  return { host = ffi.string(name.host), port = name.port }
end

---@param host string
---@return string # in digits, or as it is if it cannot be looked up
local function resolve(host)
  C.tcp_resolve(host, name)
  return name.host[0] ~= 0 and ffi.string(name.host) or host
end

---@param wide string
---@param host string
---@return boolean
local function covers(wide, host) return wide == host or wide == "::" or wide == "0.0.0.0" and not host:find ":" end

---Whether listening at one keeps a process from listening at the other. It may block to look names up.
---@param one eddy.Endpoint
---@param other eddy.Endpoint
---@return boolean
function endpoint.overlap(one, other)
  if one.port ~= other.port then return false end
  local first, second = resolve(one.host), resolve(other.host)
  return covers(first, second) or covers(second, first)
end

---@param code integer a negative result of the host's TCP functions
---@return string
function endpoint.explain(code) return ffi.string(C.tcp_explain(code)) end

return endpoint
