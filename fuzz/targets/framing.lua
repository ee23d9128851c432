-- Cutting input into events. They are the same however the bytes are split, each stands where it is said to, and valid
-- JSON gives just the events that it holds.
local decoding = require "decoding"
local expect = require "expect"
local json = require "eddy.json"

local JSON, TEXT = decoding.format {}, decoding.format { format = "text" }

-- The first of these bytes in an input stands for a run that takes its line to about the framer's 64 KiB of lookahead.
local RUNS = { ["\252"] = (" "):rep(65520), ["\253"] = ("x"):rep(65520) }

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
    '{"n":NaN}{"n":"\255"}\0\0{}\n',
    "{\0}\0",
  },
  check = function(input)
    local format = #input % 8 == 7 and TEXT or JSON
    local whole = stretched({ input })[1]
    local events = decoding.events(format, { whole })
    for _, pieces in ipairs(expect.splits(input)) do
      expect.same(decoding.events(format, stretched(pieces)), events)
    end
    if format == JSON then check_places(whole, events) end
    local wanted = format == JSON and valid_events(whole)
    if not wanted then return end
    local values = { refusal = events.refusal }
    for index, event in ipairs(events) do
      values[index] = event.is_broken and event or json.decode(event.text)
    end
    expect.same(values, wanted)
  end,
}
