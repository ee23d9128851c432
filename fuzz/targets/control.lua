-- The control protocol, over this host's own socket. Each line gets the same answers however the bytes are split, each
-- answer is a JSON object, a fault is named rather than met by accident, and the host goes on answering.
local Stream = require "eddy.net.stream"
local eddy = require "eddy"
local expect = require "expect"
local ffi = require "ffi"
local json = require "eddy.json"
local url = require "eddy.http.url"
local C = require("eddy.base.host").bind "app/control_socket"

ffi.cdef "int getpid(void);"

-- The main cell answers in order, so its refusal of this comes last.
local LAST = "the last request"

eddy.actor("Traced", { on = { ping = function() end } })

---Whether it might end the host, replace this code or run some.
---@param input string
---@return boolean
local function is_dangerous(input)
  local text = url.decode((input:gsub("\\u00", "%%")))
  return (text:find "stop" or text:find "reload" or text:find "evaluate") ~= nil
end

---@param pieces string[]
---@return table<string, integer> # how often each answer came
local function answers_to(pieces)
  local stream, answers = Stream.new(C.control_socket_dial(C.getpid()), "io"), {}
  for _, piece in ipairs(pieces) do
    stream:write(piece)
    eddy.sleep(0)
  end
  stream:write(('\n{"op":"%s"}\n'):format(LAST))
  while true do
    local line = assert(stream:read_line(), "the host hung up")
    if line:find(LAST, 1, true) then break end
    local answer = json.decode(line)
    assert(not (answer.error or ""):find "^failed", line)
    -- Figures change, and may come after the last answer.
    local kept = answer.pid and "host" or line
    if not answer.metrics then answers[kept] = (answers[kept] or 0) + 1 end
  end
  stream:close()
  return answers
end

return {
  seeds = {
    '{"op":"host"}\n{"op":"actors","limit":3}\n{"op":"busiest"}',
    '{"op":"trace","cell":-1,"name":"Traced"}\r\n{"op":"leave"}\n',
    '{"op":"complete","cell":0,"path":"eddy.json.","stem":"en"}',
    '{"op":"cancel","cell":1e9}\n[]\n{"op":"interrupt"}\n{"op":"stats"}',
  },
  words = 'null true {} [] "refresh" "/a/$1" \\u0000',
  check = function(input)
    if not is_dangerous(input) then expect.same(answers_to(expect.splits(input)[2]), answers_to { input }) end
  end,
}
