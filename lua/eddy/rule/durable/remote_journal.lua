-- Reaches the ledgers of a rule that is spread over cells. A request takes its turn behind the events before it, so
-- cuts that are asked for together show one moment of the input. Its answer follows the results that came before it.
local Slots = require "eddy.base.slots"
local errors = require "eddy.base.errors"
local future = require "eddy.runtime.future"
local mail = require "eddy.runtime.mail"
local wait = require "eddy.runtime.wait"

local MAIN = 0

local answers = Slots.new()

local send_answer = mail.route("eddy.rule.durable.remote_journal#answer", function(_, ticket, ok, value)
  local answer = answers:remove(ticket)
  if ok then future.succeed(answer, value) end
  if not ok then future.fail(answer, value) end
end)

local send_request = mail.route("eddy.rule.durable.remote_journal", function(_, number, ticket, method, first, second)
  require("eddy.rule.shard").enqueue(number, function(engine)
    local ok, value = true, nil
    if engine then
      ok, value = xpcall(engine.ledger[method], errors.capture, engine.ledger, first, second)
    end
    if not ticket then return end
    pcall(wait.turn, "a rule")
    send_answer(MAIN, ticket, ok, not ok and mail.portable(errors.capture(value)) or value)
  end)
end)

local branches = {}

---Calls a method of the lane's ledger.
---@param spread eddy.Spread
---@param lane eddy.Lane
---@param method string
---@param ... any
---@return eddy.Future
function branches.ask(spread, lane, method, ...)
  local answer = future.pending()
  future.watch(answer, type)
  send_request(lane.cell, spread.number, answers:add(answer), method, ...)
  return answer
end

---@param spread eddy.Spread
---@param lane eddy.Lane
---@param method string
function branches.tell(spread, lane, method) send_request(lane.cell, spread.number, false, method) end

return branches
