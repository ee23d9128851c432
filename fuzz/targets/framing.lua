-- Cutting input into events. They are the same however the bytes are split, each stands where it is said to, and valid
-- JSON gives just the events that it holds.
local driver = require "driver"
local expect = require "expect"
local ffi = require "ffi"
local json = require "eddy.json"
local C = require("eddy.base.host").bind "stream/batch"

ffi.cdef [[
  char *framer_space(void *framer, size_t size);
  void framer_filled(void *framer, size_t size);
  void framer_finish(void *framer);
  void framer_free(void *framer);
  struct batch *batch_cut(void *framer);
  void batch_parse(struct batch *batch, struct json_parser *parser);
  struct json_parser *json_parser_new(void);
]]

-- The first of these bytes in an input stands for a run that takes its line to about the framer's 64 KiB of lookahead.
local RUNS = { ["\252"] = (" "):rep(65520), ["\253"] = ("x"):rep(65520) }

local parser = C.json_parser_new()

---@param framer userdata
---@param events table gains those that are whole, or a `refusal`
local function take_events(framer, events)
  local batch = C.batch_cut(framer)
  if batch == nil then return end
  C.batch_parse(batch, parser)
  for index = 0, batch.count - 1 do
    local event = batch.events[index]
    local text = ffi.string(batch.text + event.text_start, event.text_size)
    events[#events + 1] = { text = text, line = event.line, ends = event.end_offset, is_broken = event.is_broken }
  end
  events.refusal = batch.refusal ~= nil and ffi.string(batch.refusal) or nil
  C.batch_release(batch)
end

---@param format integer
---@param pieces string[]
---@return table[]
local function events_of(format, pieces)
  local framer, events = driver.new_framer(format), {}
  for _, piece in ipairs(pieces) do
    ffi.copy(C.framer_space(framer, #piece), piece, #piece)
    C.framer_filled(framer, #piece)
    take_events(framer, events)
    if events.refusal then break end
  end
  C.framer_finish(framer)
  take_events(framer, events)
  C.framer_free(framer)
  return events
end

---@param pieces string[]
---@return string[]
local function stretched(pieces)
  for index, piece in ipairs(pieces) do
    local long, count = piece:gsub("[\252\253]", RUNS, 1)
    pieces[index] = long
    if count > 0 then break end
  end
  return pieces
end

---@param input string
---@param events table[]
local function check_places(input, events)
  local from = 1
  for _, event in ipairs(events) do
    local start, stop = input:find(event.text, from, true)
    assert(start and stop <= event.ends and event.ends <= #input, "an event is not where it is said to be")
    if not event.is_broken then expect.same(event.line, 1 + select(2, input:sub(1, start):gsub("\n", ""))) end
    from = event.ends + 1
  end
end

---Of one JSON value, or of one on each line. Nil for any other input.
---@param input string
---@return any[]?
local function valid_events(input)
  local values = {}
  for text in input:gmatch(pcall(json.decode, input) and ".+" or "[^ \t\r\n][^\n]*") do
    local ok, value = pcall(json.decode, text)
    if not ok then return nil end
    local held = getmetatable(value) == getmetatable(json.array()) and value or { value }
    table.move(held, 1, #held, #values + 1, values)
  end
  return values
end

return {
  seeds = {
    '\239\187\191{"a":1}\r\n\r\n 2\n"x"',
    '[\n  {\n    "a": [1, "],\\""]\n  },\n  2\n]\n',
    '{\n  "a": {}\n}\n{\n  "b": "open\n{\n}',
    '[{"a":1,{"b":[1},{}]\n[]\n',
    '[{"a":"\253"},\n{"b":[1,2,3]}]\n',
    '{"a":1,\252"b":[1,2,3]}\n[2]',
    "a;b\n1;2\n",
    "{\0}\0",
  },
  check = function(input)
    local format = #input % 8 == 7 and C.INPUT_TEXT or C.INPUT_JSON
    local whole = stretched({ input })[1]
    local events = events_of(format, { whole })
    for _, pieces in ipairs(expect.splits(input)) do
      expect.same(events_of(format, stretched(pieces)), events)
    end
    check_places(whole, events)
    local wanted = format == C.INPUT_JSON and valid_events(whole)
    if not wanted then return end
    local values = { refusal = events.refusal }
    for index, event in ipairs(events) do
      values[index] = event.is_broken and event or json.decode(event.text)
    end
    expect.same(values, wanted)
  end,
}
