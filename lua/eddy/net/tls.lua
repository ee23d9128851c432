-- The `tls` option of servers, sources and `net.connect`. OpenSSL is loaded when the first one is checked.
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local hash = require "eddy.base.hash"
local host = require "eddy.base.host"
local options = require "eddy.base.options"
local C = host.bind "net/tls"

local tls = {}

---@param value string
---@return boolean # false for a path
local function is_pem(value) return value:find("-----BEGIN", 1, true) ~= nil end

---@param option string
---@param value string
---@param fault ffi.cdata*|string|nil
local function raise_any(option, value, fault)
  if fault == nil then return end
  local name = (is_pem(value) or #value > 255) and option or option .. " " .. value
  errors.raise("invalid", "cannot use the TLS %s: %s", name, type(fault) == "string" and fault or ffi.string(fault))
end

---@param option string
---@param value string a path, or PEM text
---@return string
local function read(option, value)
  if is_pem(value) then return value end
  local text, code = require("eddy.runtime.snapshot").read(value)
  raise_any(option, value, code and host.strerror(code))
  return text --[[@as string]]
end

---@param certificate? string
---@param key? string default: the certificate's own file
---@return ffi.cdata* context
---@return string? pem the certificate's
local function new_context(certificate, key)
  local context = C.tls_context_new() --[[@as any]]
  if context == nil then return errors.raise("io", "TLS needs OpenSSL 3; Debian's package is libssl3") end
  ffi.gc(context, C.tls_context_free)
  if not certificate then return context end
  key = key or certificate
  local pem, key_pem = read("certificate", certificate), read("key", key)
  raise_any("certificate", certificate, C.tls_context_use_certificate(context, pem, #pem))
  raise_any("key", key, C.tls_context_use_key(context, key_pem, #key_pem))
  return context, pem
end

---A server's certificate and key.
---@class eddy.TlsIdentity
---@field name string the same for the same option, whatever its files hold
---@field digest string of the certificate, so that a reload reports a new one as a change
---@field package context ffi.cdata*

---The contexts that each version of the app has loaded, by the name of their identity.
---@type table<integer, table<string, ffi.cdata*>>
local by_generation = {}

local SCHEMA = { cert = options.name, key = options.name }

---Loads the files, and raises if they are wrong.
---@type eddy.Check
function tls.check(value)
  local given = type(value) == "table" and options.check("tls", value, SCHEMA)
  if not (given and given.cert) then return nil, '{ cert = "FILE", key = "FILE" }' end
  local context, pem = new_context(given.cert, given.key)
  local name, current = tostring(hash.of_text(given.cert .. "\0" .. (given.key or ""))), declarations.generation
  by_generation[current] = by_generation[current] or {}
  by_generation[current][name] = context
  return {
    name = name,
    digest = tostring(hash.of_text(pem --[[@as string]])),
    context = context,
  }
end

---Uses the files as the last successful reload has read them, also for a source that this reload has left open.
---@param identity eddy.TlsIdentity
---@return ffi.cdata* session
function tls.accept(identity)
  local renewed = by_generation[declarations.generation]
  identity.context = renewed and renewed[identity.name] or identity.context
  for generation in pairs(by_generation) do
    if generation < declarations.generation then by_generation[generation] = nil end
  end
  return C.tls_session_new(identity.context, nil)
end

---Reading the system's certificates takes tens of milliseconds, so a client's context is kept until the next reload.
---@type table<string, ffi.cdata*>, integer
local client_contexts, client_generation = {}, 0

---@param given { ca_file?: string, cert_file?: string, key_file?: string }
---@return ffi.cdata* context for `tls_session_new`
function tls.client_context(given)
  if client_generation ~= declarations.generation then
    client_contexts, client_generation = {}, declarations.generation
  end
  local name = table.concat({ given.ca_file or "", given.cert_file or "", given.key_file or "" }, "\0")
  if client_contexts[name] then return client_contexts[name] end
  local context = new_context(given.cert_file, given.key_file)
  raise_any("ca_file", given.ca_file or "of the system", C.tls_context_trust(context, given.ca_file))
  client_contexts[name] = context
  return context
end

return tls
