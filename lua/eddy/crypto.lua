-- `eddy.crypto`: hashes, signatures, random bytes, and the encodings that they are written in.
local bytes = require "eddy.base.bytes"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local openssl = require "eddy.base.crypto"
local options = require "eddy.base.options"

local byte = string.byte

local MOST_RANDOM_BYTES = 1024 * 1024

local crypto = {}

---@alias eddy.Encoding "hex"|"base64"|"base64url"|"raw"

local HEX_DIGITS = ffi.new("char[17]", "0123456789abcdef")
local short_hex = ffi.new "char[128]"

---@param data string
---@return string
local function to_hex(data)
  local hex = #data <= 64 and short_hex or ffi.new("char[?]", 2 * #data)
  for at = 0, #data - 1 do
    local value = byte(data, at + 1)
    hex[2 * at], hex[2 * at + 1] = HEX_DIGITS[bit.rshift(value, 4)], HEX_DIGITS[bit.band(value, 15)]
  end
  return ffi.string(hex, 2 * #data)
end

---@param text string
---@return string?
local function from_hex(text)
  if #text % 2 == 1 or text:find "%X" then return nil end
  return (text:gsub("..", function(pair) return string.char(tonumber(pair, 16)) end))
end

---Padding may be left out, and lines may be broken, as in mail and PEM files.
---@param text string
---@return string?
local function from_base64(text)
  text = text:gsub("%s+", "")
  if text == "" then return "" end
  return bytes.from_base64(text:find "=" and text or text .. ("="):rep(-#text % 4))
end

local TO_URL, FROM_URL = { ["+"] = "-", ["/"] = "_", ["="] = "" }, { ["-"] = "+", ["_"] = "/" }

local function unchanged(data) return data end

---@type table<eddy.Encoding, { encode: (fun(data: string): string), decode: fun(text: string): string? }>
local ENCODINGS = {
  hex = { encode = to_hex, decode = from_hex },
  base64 = { encode = bytes.base64, decode = from_base64 },
  base64url = {
    encode = function(data) return (bytes.base64(data):gsub("[+/=]", TO_URL)) end,
    decode = function(text) return not text:find "[+/]" and from_base64((text:gsub("[-_]", FROM_URL))) or nil end,
  },
  raw = { encode = unchanged, decode = unchanged },
}

---@param what string
---@param name any
---@return { encode: (fun(data: string): string), decode: fun(text: string): string? }
local function encoding_named(what, name)
  return ENCODINGS[name] or errors.raise("invalid", "%s: unknown encoding %s", what, options.unknown(name, ENCODINGS))
end

---The error never shows the value, which may be a secret.
---@param what string
---@param part string
---@param value any
local function check_string(what, part, value)
  if type(value) == "string" then return end
  errors.raise(
    "invalid",
    "%s: the %s must be a string; got %s",
    what,
    part,
    value == nil and "nil" or "a " .. type(value)
  )
end

---@param what string
---@param name any
local function check_algorithm(what, name)
  if type(name) == "string" and openssl.algorithm(name) then return end
  -- With the arguments in the wrong order this would be the key, so it is not shown.
  errors.raise("invalid", '%s: the first argument must name a hash, such as "sha256", "sha512", "sha1" or "md5"', what)
end

---@param name string a hash that OpenSSL knows, such as "sha256"
---@param data string
---@param as? eddy.Encoding default "hex"
---@return string
function crypto.hash(name, data, as)
  local what = "eddy.crypto.hash"
  check_algorithm(what, name)
  check_string(what, "data", data)
  return encoding_named(what, as or "hex").encode(openssl.digest(name, data))
end

---@param name string a hash that OpenSSL knows, such as "sha256"
---@param key string
---@param data string
---@param as? eddy.Encoding default "hex"
---@return string
function crypto.hmac(name, key, data, as)
  local what = "eddy.crypto.hmac"
  check_algorithm(what, name)
  check_string(what, "key", key)
  check_string(what, "data", data)
  return encoding_named(what, as or "hex").encode(openssl.hmac(name, key, data))
end

---In a time that does not tell where the two differ. nil, such as a missing header, equals nothing.
---@param one? string
---@param other? string
---@return boolean
function crypto.equal(one, other)
  if one == nil or other == nil then return false end
  check_string("eddy.crypto.equal", "first argument", one)
  check_string("eddy.crypto.equal", "second argument", other)
  return openssl.equal(one, other)
end

local BYTE_COUNT = options.whole(0, MOST_RANDOM_BYTES)

---Bytes that are fit for keys and tokens.
---@param count integer
---@param as? eddy.Encoding default "raw"
---@return string
function crypto.random(count, as)
  options.argument("eddy.crypto.random: the count", BYTE_COUNT, count)
  return encoding_named("eddy.crypto.random", as or "raw").encode(openssl.random_bytes(count))
end

---@return string # a random UUID, of version 4
function crypto.uuid()
  local hex = to_hex(openssl.random_bytes(16))
  local variant = 8 + tonumber(hex:sub(17, 17), 16) % 4
  local format = "%s-%s-4%s-%x%s-%s"
  return format:format(hex:sub(1, 8), hex:sub(9, 12), hex:sub(14, 16), variant, hex:sub(18, 20), hex:sub(21))
end

---@param data string
---@param as eddy.Encoding
---@return string
function crypto.encode(data, as)
  check_string("eddy.crypto.encode", "data", data)
  return encoding_named("eddy.crypto.encode", as).encode(data)
end

---@param text string
---@param as eddy.Encoding
---@return string
function crypto.decode(text, as)
  check_string("eddy.crypto.decode", "text", text)
  return encoding_named("eddy.crypto.decode", as).decode(text)
    or errors.raise("invalid", "eddy.crypto.decode: the text of %s is not %s", errors.count(#text, "byte"), as)
end

require("eddy.runtime.recorded").wrap(crypto, "crypto.", { "random", "uuid" }, { is_immediate = true })

return crypto
