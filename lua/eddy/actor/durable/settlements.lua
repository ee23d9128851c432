-- Tells the cells and processes that keep receipts which events can no longer be delivered again. On the main cell.
--
--   the loop settles events ──> their source has stored that ──> each cell and process forgets their receipts
local Deque = require "eddy.base.deque"
local cell = require "eddy.runtime.cell"
local contract = require "eddy.stream.contract"
local events = require "eddy.actor.events"
local lifecycle = require "eddy.runtime.lifecycle"
local mail = require "eddy.runtime.mail"
local message = require "eddy.value.message"
local receipts = require "eddy.actor.durable.receipts"
local router = require "eddy.actor.router"

local MOST_IN_A_LIST = 4096
-- A server that crashes may lose acknowledgements that it had confirmed, so the receipts of its latest events stay.
local LATEST_KEPT = 20000

local settlements = {}

---@alias eddy.SettledList { stream: string, loop: string, series: string?, [integer]: number } events' positions

---@class eddy.SettledEvents of one input
---@field unstored eddy.SettledList[] the source has not been asked about them yet
---@field is_waiting boolean for the source's `when_stored`
---@field stored eddy.Deque of lists whose receipts are still kept
---@field stored_count integer

---@type table<eddy.Input, eddy.SettledEvents>
local by_input = setmetatable({}, { __mode = "k" })
---@type table<integer, boolean>
local subscribers = {}
local is_listening, is_subscribed = false, false

local forget_on = mail.route("eddy.actor.durable.settlements", function(_, list) receipts.forget(list.stream, list) end)
local subscribe = mail.route("eddy.actor.durable.settlements#subscribe", function(from) subscribers[from] = true end)

---@param list eddy.SettledList
function settlements.forget(list)
  receipts.forget(list.stream, list)
  for id in pairs(subscribers) do
    forget_on(id, list)
  end
end

---@param list { stream: string }
local function tell_all(list)
  settlements.forget(list --[[@as eddy.SettledList]])
  if router.current then router.current.broadcast(message.to_string(list)) end
end

local tell_all_from = mail.route("eddy.actor.durable.settlements#all", function(_, list) tell_all(list) end)

---For the messages of calls, which no loop settles. Any cell may call it.
---@param ids string[] of calls that will not be made again
function settlements.forget_calls(ids)
  local list = table.move(ids, 1, #ids, 1, { stream = events.CALLS_STREAM })
  if cell.is_main then return tell_all(list) end
  tell_all_from(0, list)
end

---@param settled eddy.SettledEvents
---@param kept_count integer
local function announce(settled, kept_count)
  while settled.stored.count > 0 and settled.stored_count - #settled.stored:peek() >= kept_count do
    local list = settled.stored:pop()
    settled.stored_count = settled.stored_count - #list
    tell_all(list)
  end
end

---@param input eddy.Input
---@param settled eddy.SettledEvents
local function await_source(input, settled)
  local lists = settled.unstored
  settled.unstored, settled.is_waiting = {}, lists[1] ~= nil
  if not settled.is_waiting then return end
  local function on_stored(may_be_forgotten)
    for _, list in ipairs(lists) do
      settled.stored:push(list)
      settled.stored_count = settled.stored_count + #list
    end
    announce(settled, may_be_forgotten and LATEST_KEPT or 0)
    await_source(input, settled)
  end
  if not input.when_stored then return on_stored() end
  input:when_stored(on_stored)
end

---@param batch eddy.Batch
---@param first integer
---@param count integer
---@param outcome eddy.Outcome
local function on_settled(batch, first, count, outcome)
  local input, loop = batch.input, batch.loop
  if not (loop and input.settles) or outcome == "deferred" or outcome == "released" then return end
  local settled = by_input[input] or { unstored = {}, is_waiting = false, stored = Deque.new(), stored_count = 0 }
  by_input[input] = settled
  local list = settled.unstored[#settled.unstored]
  for index = first, first + count - 1 do
    if not list or #list == MOST_IN_A_LIST or list.loop ~= loop or list.series ~= batch.series then
      list = { stream = events.stream_name(loop, input.name, batch.series), loop = loop, series = batch.series }
      settled.unstored[#settled.unstored + 1] = list
    end
    list[#list + 1] = batch.events[index].position
  end
  if not settled.is_waiting then await_source(input, settled) end
end

---Call it on each cell that may keep receipts, and on the main cell. Calling it again does nothing.
function settlements.follow()
  if not cell.is_main and not is_subscribed then subscribe(0) end
  is_subscribed = true
  if not cell.is_main or is_listening then return end
  is_listening = true
  contract.on_settled:listen(on_settled)
  lifecycle.on("stop", function()
    for _, settled in pairs(by_input) do
      announce(settled, 0)
    end
  end)
end

return settlements
