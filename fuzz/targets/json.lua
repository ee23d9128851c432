-- JSON text. The fault finder and the scanner agree with the parser, and what is read is written and read again as the
-- same value.
local Batch = require "eddy.stream.batch"
local bytes = require "eddy.base.bytes"
local expect = require "expect"
local ffi = require "ffi"
local json = require "eddy.json"

ffi.cdef [[
  struct fuzzed_text { const char *data; size_t size; };
  void json_describe_fault(struct fuzzed_text text, int strictness, uint64_t first_line, char *message);
  double strtod(const char *text, char **end);
]]

---Of a text in which it finds no fault, the finder can only suppose that it was too large.
---@param text string
---@return boolean
local function seems_valid(text)
  local message = ffi.new "char[160]"
  ffi.C.json_describe_fault({ text, #text }, 0, 1, message)
  return ffi.string(message):find "too large to parse" ~= nil
end

return {
  seeds = {
    '{"a":[1,-0,0.1,1e-7,{"b":null}],"a":true,"":false}',
    '["\\u00e9\\ud83d\\ude00\\n\\"é", {}, []]\r\n',
    "[9007199254740993,-9223372036854775808,18446744073709551615,1.7976931348623157e308]",
    "123456.789",
    ("["):rep(512) .. ("]"):rep(512),
  },
  words = [[null true false \u \ud800 \udc00 -0 e+ E- 0.000001 ":{" "," ":null]],
  check = function(input)
    local ok, value = expect.clean(json.decode, input)
    local text = input:gsub("^\239\187\191", "")
    expect.same(seems_valid(text), ok)
    local batch = Batch.of_texts({ name = "-" }, { input })
    local scanned = batch.events[0].is_json and json.encode(batch:build(0))
    batch:abandon()
    expect.same(scanned, ok and json.encode(value))
    if not ok then return assert(value:find "column %d+$" and bytes.is_utf8(value), value) end
    if type(value) == "number" then expect.same(value, ffi.C.strtod(text, nil)) end
    local written = assert(expect.travels(value), "it cannot be written")
    expect.same(json.decode(written), value)
    expect.same(json.encode(json.decode(json.encode(value, { pretty = true }))), written)
  end,
}
