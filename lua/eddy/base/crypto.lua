-- OpenSSL's libcrypto. Require this only where it is used, since loading it adds more than a millisecond to the start.
local ffi = require "ffi"

ffi.cdef [[
  int EVP_EncodeBlock(char *to, const char *from, int size);
  int EVP_DecodeBlock(char *to, const char *from, int size);
  const void *EVP_sha256(void);
  char *HMAC(const void *digest, const char *key, int key_size, const char *data, size_t size, char *to, void *to_size);
  int EVP_Q_digest(void *library, const char *name, const char *query, const char *data, size_t size, char *to,
                   size_t *to_size);
  int CRYPTO_memcmp(const char *one, const char *other, size_t size);
  int RAND_bytes(void *to, int size);
]]

local library = ffi.load "libcrypto.so.3"

local crypto = { library = library }

local digest, digest_size = ffi.new "char[64]", ffi.new "size_t[1]"

---@param name "SHA1"|"SHA256"
---@param text string
---@return string bytes
function crypto.digest(name, text)
  assert(library.EVP_Q_digest(nil, name, nil, text, #text, digest, digest_size) == 1, "OpenSSL made no digest")
  return ffi.string(digest, digest_size[0])
end

---@param key string
---@param text string
---@return string bytes
function crypto.hmac_sha256(key, text)
  assert(library.HMAC(library.EVP_sha256(), key, #key, text, #text, digest, nil) ~= nil, "OpenSSL made no HMAC")
  return ffi.string(digest, 32)
end

---In a time that tells nothing of either text, not even its length.
---@param one string
---@param other string
---@return boolean
function crypto.equal(one, other)
  one, other = crypto.digest("SHA256", one), crypto.digest("SHA256", other)
  return library.CRYPTO_memcmp(one, other, #one) == 0
end

---@return string # 16 random hexadecimal digits
function crypto.random_id()
  local number = ffi.new "uint64_t[1]"
  assert(library.RAND_bytes(number, 8) == 1, "OpenSSL has no random bytes")
  return bit.tohex(number[0])
end

return crypto
