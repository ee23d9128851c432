-- Server-sent events agree with a plain reading of the whole text, however the bytes are split.
local bytes = require "eddy.base.bytes"
local event_stream = require "eddy.http.event_stream"
local expect = require "expect"

---@param text string
---@return table[]
local function reference(text)
  local events = {}
  for block in ("\n" .. text):gsub("\r\n", "\n"):gsub("\n", "\n\n"):sub(2):gmatch "(.-\n)\n\n" do
    local data, id = {}, nil
    for line in block:gmatch "[^\n]+" do
      data[#data + 1] = line == "data" and "" or line:match "^data: ?(.*)$"
      id = line == "id" and "" or line:match "^id: ?(.*)$" or id
    end
    if data[1] then events[#events + 1] = { data = table.concat(data, "\n"), id = id } end
  end
  return events
end

return {
  seeds = {
    ':\n\nevent: cursor\ndata: {"cursor":"a-1"}\n\ndata: {}\nid: a-2\n\n',
    "id:1\r\ndata\r\n: x\r\ndata:  b\r\n\r\n",
  },
  words = "data: id:",
  check = function(input)
    for _, pieces in ipairs { { input }, unpack(expect.splits(input)) } do
      local events = {}
      local take =
        bytes.line_splitter(event_stream.reader(function(data, id) events[#events + 1] = { data = data, id = id } end))
      for _, piece in ipairs(pieces) do
        take(piece)
      end
      expect.same(events, reference(input))
    end
  end,
}
