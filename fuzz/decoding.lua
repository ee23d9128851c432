-- Feeds bytes to a format as a reader would, for the targets of formats.
local expect = require "expect"
local ffi = require "ffi"
local format = require "eddy.format"
local message = require "eddy.value.message"
local options = require "eddy.base.options"
local C = require("eddy.base.host").bind "stream/batch"

ffi.cdef [[
  struct fuzzed_start { uint64_t offset, lines, done_offset; bool is_known; };
  void *decoder_new(const struct format *format, struct fuzzed_start start);
  char *decoder_space(void *decoder, size_t size);
  void decoder_filled(void *decoder, size_t size);
  void decoder_finish(void *decoder);
  bool decoder_has_more(void *decoder);
  void decoder_free(void *decoder);
  struct batch *batch_cut(void *decoder);
  void batch_parse(struct batch *batch, const struct selection *selection);
]]

local decoding = {}

---@param given eddy.FormatOptions
---@return eddy.Decoder
function decoding.format(given) return format.decoder("fuzzed", options.check("fuzzed", given, format.OPTIONS)) end

---@param decoder ffi.cdata*
---@param events table gains those that are whole, or a `refusal`
local function take_events(decoder, events)
  repeat
    local batch = C.batch_cut(decoder)
    if batch == nil then return end
    C.batch_parse(batch, nil)
    for index = 0, batch.count - 1 do
      local event = batch.events[index]
      local packed =
        ffi.string(batch.packed + event.packed_start, batch.events[index + 1].packed_start - event.packed_start)
      events[#events + 1] = {
        text = ffi.string(batch.text + event.text_start, event.text_size),
        value = message.from_string(packed),
        line = event.line,
        ends = event.end_offset,
        is_broken = event.is_broken,
      }
    end
    events.refusal = batch.refusal ~= nil and ffi.string(batch.refusal) or nil
    C.batch_release(batch)
  until not C.decoder_has_more(decoder)
end

---@param found eddy.Decoder
---@param pieces string[]
---@return table[] # each with `text`, `value`, `line`, `ends` and `is_broken`
function decoding.events(found, pieces)
  local decoder, events = C.decoder_new(found.handle, {}), {}
  for _, piece in ipairs(pieces) do
    ffi.copy(C.decoder_space(decoder, #piece), piece, #piece)
    C.decoder_filled(decoder, #piece)
    take_events(decoder, events)
    if events.refusal then break end
  end
  C.decoder_finish(decoder)
  if not events.refusal then take_events(decoder, events) end
  C.decoder_free(decoder)
  return events
end

---The events are the same however the input is split.
---@param found eddy.Decoder
---@param input string
---@return table[] events
function decoding.steady_events(found, input)
  local events = decoding.events(found, { input })
  for _, pieces in ipairs(expect.splits(input)) do
    expect.same(decoding.events(found, pieces), events)
  end
  return events
end

---Each event stands where it is said to, and can be written as JSON.
---@param input string
---@param events table[]
function decoding.check_places(input, events)
  local from, newline = 1, input:find "\n" and "\n" or "\r"
  for _, event in ipairs(events) do
    local start, stop = input:find(event.text, from, true)
    assert(start and stop <= event.ends and event.ends <= #input, "an event is not where it is said to be")
    assert(event.line <= 1 + select(2, input:sub(1, event.ends):gsub(newline, "")), "an event's line is too high")
    if not event.is_broken then require("eddy.json.encoder").put_line(require("string.buffer").new(), event.value) end
    from = event.ends + 1
  end
end

return decoding
