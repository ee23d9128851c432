-- gzip, zstd and encodings. Any bytes after a signature are read or refused cleanly, and an archive gives the lines of
-- its text however it is split, or only some of the first if it is cut short.
local decoding = require "decoding"
local expect = require "expect"
local ffi = require "ffi"
local C = require("eddy.base.host").bind "format/compression"

ffi.cdef [[
  struct fuzzed_span { const char *data; size_t size; };
  struct fuzzed_bytes { char *data; size_t size, capacity; };
  bool compression_append(enum compression compression, struct fuzzed_span text, struct fuzzed_bytes *out);
]]

local TEXT, UTF_16 = decoding.format { format = "text" }, decoding.format { format = "text", encoding = "UTF-16LE" }

---@param compression integer
---@param text string
---@return string
local function compress(compression, text)
  local out = ffi.new "struct fuzzed_bytes"
  assert(C.compression_append(compression, { text, #text }, out))
  local archive = ffi.string(out.data, out.size)
  C.free(out.data)
  return archive
end

return {
  seeds = {
    "one\ntwo\r\n",
    -- ISA-L miscounts what it has read of this one.
    "\8\0\131\131\131\131\131\131\131\0\0\0\0\226\2\0\151*WA\4\0\0\0",
    compress(C.COMPRESSION_GZIP, "a\nb\n"):sub(3),
    compress(C.COMPRESSION_ZSTD, "a\nb\n"):sub(5),
  },
  check = function(input)
    decoding.events(TEXT, { "\31\139", input })
    decoding.events(TEXT, { "\40\181\47\253", input })
    decoding.steady_events(UTF_16, "a\0b\0c\0d\0\n\0" .. input)
    local text = "first\n" .. input
    local wanted = decoding.events(TEXT, { text })
    for _, compression in ipairs { C.COMPRESSION_GZIP, C.COMPRESSION_ZSTD } do
      local archive = compress(compression, text)
      expect.same(decoding.steady_events(TEXT, archive), wanted)
      local some = decoding.events(TEXT, { archive:sub(1, -2 - #input % 8) })
      assert(some.refusal, "an archive that is cut short passes for whole")
      for index, event in ipairs(some) do
        expect.same(event, wanted[index])
      end
    end
  end,
}
