-- A destination that takes each result as a message of its own, and may refuse one.
local bytes = require "eddy.base.bytes"
local clock = require "eddy.runtime.clock"
local flow = require "eddy.flow"

-- A store's events are acknowledged together, so what waits for one should take about this long to send. Much more
-- would outlast a drain and be sent twice, and keep urgent events and other consumers waiting.
local ROUND_MS = 1000
-- For each request that may run at once, so that slow ones still overlap.
local LEAST_LINES = 4
-- A few quick answers say little about the next thousand.
local MOST_GROWTH = 16

local remote = {}

---@param deliver_all fun(messages: string[]): table<integer, eddy.Error|false>
---@param encoder eddy.Encoder
---@return fun(lines: string[]): table<integer, eddy.Error|false>
local function encoding_for(deliver_all, encoder)
  return function(lines)
    local messages, places, refused = {}, {}, {}
    for place, line in ipairs(lines) do
      messages[#messages + 1], refused[place] = encoder:message(line)
      if not refused[place] then places[#messages] = place end
    end
    for number, err in pairs(deliver_all(messages)) do
      refused[places[number]] = err
    end
    return refused
  end
end

---@param deliver_all fun(lines: string[]): table<integer, eddy.Error|false> as `deliver` below, with refusals by place
---@param outage eddy.Outage the one that it waits out
---@param encoder? eddy.Encoder
---@return eddy.Destination
function remote.of_batches(deliver_all, outage, encoder)
  if encoder and not encoder.is_plain then deliver_all = encoding_for(deliver_all, encoder) end
  local function store(_, buffer)
    local text = buffer:get()
    local lines, offset, refusals = bytes.split_lines(text), 0, {}
    local ok, refused = pcall(deliver_all, lines)
    if not ok and rawequal(refused, outage.GIVEN_UP) then return nil, text end
    if not ok then error(refused, 0) end
    for index, line in ipairs(lines) do
      if refused[index] then refusals[#refusals + 1] = { offset = offset, line = line, err = refused[index] } end
      offset = offset + #line + 1
    end
    return refusals
  end
  return { store = store, outage = outage, may_refuse = true }
end

---@param deliver fun(line: string): eddy.Error|false returns once it is stored or refused; raises if none ever can be
---@param outage eddy.Outage the one that `deliver` waits out
---@param concurrency? integer default 1, which keeps the order
---@param encoder? eddy.Encoder
---@return eddy.Destination
function remote.new(deliver, outage, concurrency, encoder)
  local self
  local most_at_once, busy_ms = concurrency or 1, 0
  ---@param line string
  local function deliver_timed(line)
    local began_ms = clock.steady()
    local refusal = deliver(line)
    busy_ms = busy_ms + (clock.steady() - began_ms)
    return refusal
  end
  self = remote.of_batches(function(lines)
    if #lines == 0 then return {} end
    busy_ms = 0
    local refused, size = flow.map(lines, deliver_timed, most_at_once), 0
    for _, line in ipairs(lines) do
      size = size + #line + 1
    end
    -- Not the round's own time: that is its slowest request's, however few the round had.
    local took_ms, least = busy_ms / math.min(most_at_once, #lines), LEAST_LINES * most_at_once / #lines
    local growth = math.max(math.min(ROUND_MS / took_ms, MOST_GROWTH), least)
    self.full_bytes = math.min(size * growth, require("eddy.stream.sink").FULL_BYTES)
    return refused
  end, outage, encoder)
  -- Its pace is not known yet.
  self.full_bytes = 1
  return self
end

return remote
