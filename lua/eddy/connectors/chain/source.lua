-- `from = other_loop`: the results of one loop as the events of another, its *reader*.
--
--   the loop's scripts ──> a producer for each of its inputs ──┐
--                                                              ├──chunks──> feed ──> a subscription for each reader
--   its operators ──> a producer for each partition, through ──┘
--                     the checkpoint if they are durable
--
-- Each producer is one input of the reader, so what the loop read apart is merged by time there.
local Feed = require "eddy.connectors.chain.feed"
local contract = require "eddy.stream.contract"
local declarations = require "eddy.runtime.declarations"
local script = require "eddy.loop.script"

local chain = {}

---During a reload the user holds the running loop, whose options are still the old ones.
---@param name string
---@return eddy.Loop # as this evaluation of the app has declared it
local function declared(name)
  local found
  for _, loop in ipairs(declarations.fresh "loop") do
    if loop.name == name then found = loop end
  end
  return found
end

---@param options eddy.LoopSettings
---@return boolean # whether any of the loop's results would come again after a crash
local function is_durable(options)
  for _, given in ipairs(options.script) do
    local own = script.is_operator(given) and given.durable
    if own or options.from.durable and (own == nil or not script.is_operator(given)) then return true end
  end
  return false
end

---@param options eddy.LoopSettings
---@return boolean
local function has_operator(options)
  for _, given in ipairs(options.script) do
    if script.is_operator(given) then return true end
  end
  return false
end

---@param loop eddy.Loop
---@return eddy.Source
function chain.new(loop)
  local plan, feed = declared(loop.name).plan, Feed.of(loop)
  return contract.source {
    name = feed.name,
    recipe = feed.name,
    is_chained = true,
    clock = plan.options.from.clock or has_operator(plan.options) and "given" or nil,
    live = plan.options.from.live,
    durable = is_durable(plan.options),
    validate = function(_, reader)
      local is_running = plan.loop ~= nil
      plan:add_reader(feed, declared(reader).plan.options.reads_for or reader)
      -- In a spec or a REPL, the loop may have started before its reader was declared.
      if is_running then loop:update(loop) end
    end,
    open = function(_, intake)
      return feed:subscription_of(intake.name):open(intake --[[@as eddy.LoopIntake]])
    end,
  }
end

return chain
