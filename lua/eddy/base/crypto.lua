-- OpenSSL's libcrypto. Require this only where it is used, since loading it adds more than a millisecond to the start.
local ffi = require "ffi"

ffi.cdef [[
  int EVP_EncodeBlock(char *to, const char *from, int size);
  int EVP_DecodeBlock(char *to, const char *from, int size);
  void *EVP_MD_fetch(void *library, const char *name, const char *query);
  int EVP_MD_get_size(const void *algorithm);
  void EVP_MD_free(void *algorithm);
  void *EVP_MD_CTX_new(void);
  void EVP_MD_CTX_free(void *context);
  int EVP_DigestInit_ex(void *context, const void *algorithm, void *engine);
  int EVP_DigestUpdate(void *context, const char *data, size_t size);
  int EVP_DigestFinal_ex(void *context, uint8_t *to, unsigned *to_size);
  void *HMAC_CTX_new(void);
  void HMAC_CTX_free(void *context);
  int HMAC_Init_ex(void *context, const char *key, int key_size, const void *algorithm, void *engine);
  int HMAC_Update(void *context, const char *data, size_t size);
  int HMAC_Final(void *context, uint8_t *to, unsigned *to_size);
  void ERR_clear_error(void);
  int CRYPTO_memcmp(const char *one, const char *other, size_t size);
  int RAND_bytes(void *to, int size);
]]

local library = ffi.load "libcrypto.so.3"

local crypto = { library = library }

local digest, digest_size = ffi.new "uint8_t[64]", ffi.new "unsigned[1]"

---Looking an algorithm up and making its contexts takes longer than hashing a short text, so they are kept.
---@class eddy.HashAlgorithm
---@field handle ffi.cdata*
---@field digest_context ffi.cdata*
---@field hmac_context ffi.cdata*
---@field hmac_key? string the key that `hmac_context` is prepared for

---@type table<string, eddy.HashAlgorithm>
local algorithms = {}

---@param name string such as "sha256"
---@return eddy.HashAlgorithm? # nil if OpenSSL has none of that name
function crypto.algorithm(name)
  if algorithms[name] then return algorithms[name] end
  local handle = library.EVP_MD_fetch(nil, name, nil)
  if handle == nil then return library.ERR_clear_error() end
  handle = ffi.gc(handle, library.EVP_MD_free)
  if library.EVP_MD_get_size(handle) <= 0 then return nil end
  algorithms[name] = {
    handle = handle,
    digest_context = ffi.gc(library.EVP_MD_CTX_new(), library.EVP_MD_CTX_free),
    hmac_context = ffi.gc(library.HMAC_CTX_new(), library.HMAC_CTX_free),
  }
  return algorithms[name]
end

---@param name string
---@param text string
---@return string bytes
function crypto.digest(name, text)
  local algorithm = assert(crypto.algorithm(name))
  local context = algorithm.digest_context
  local is_made = library.EVP_DigestInit_ex(context, algorithm.handle, nil) == 1
    and library.EVP_DigestUpdate(context, text, #text) == 1
    and library.EVP_DigestFinal_ex(context, digest, digest_size) == 1
  assert(is_made, "OpenSSL made no digest")
  return ffi.string(digest, digest_size[0])
end

---@param name string
---@param key string
---@param text string
---@return string bytes
function crypto.hmac(name, key, text)
  local algorithm = assert(crypto.algorithm(name))
  local context, is_same_key = algorithm.hmac_context, algorithm.hmac_key == key
  algorithm.hmac_key = nil
  local status = is_same_key and library.HMAC_Init_ex(context, nil, 0, nil, nil)
    or library.HMAC_Init_ex(context, key, #key, algorithm.handle, nil)
  local is_made = status == 1
    and library.HMAC_Update(context, text, #text) == 1
    and library.HMAC_Final(context, digest, digest_size) == 1
  assert(is_made, "OpenSSL made no HMAC")
  algorithm.hmac_key = key
  return ffi.string(digest, digest_size[0])
end

---@param count integer
---@return string # from the system's secure source
function crypto.random_bytes(count)
  local made = ffi.new("uint8_t[?]", count)
  assert(library.RAND_bytes(made, count) == 1, "OpenSSL has no random bytes")
  return ffi.string(made, count)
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
