-- One run of the scenarios of simulation_spec.lua, on the virtual clock: eddy run simulation_app.lua -- START STOP HOW
-- It is down until START, and at STOP it is killed or shuts down. Each scenario is a loop with a durable rule.
local Batch = require "eddy.stream.batch"
local cep = require "eddy.cep"
local clock = require "eddy.runtime.clock"
local contract = require "eddy.stream.contract"
local eddy = require "eddy"
local json = require "eddy.json"

local START, STOP, HOW = tonumber(eddy.args[1]), tonumber(eddy.args[2]), eddy.args[3]

local function read_json(path)
  local file = io.open(path)
  return file and json.decode(file:read "*a")
end

-- How many events of each input are settled.
local settled = read_json "settled.json" or {}

local function is_out(input, now)
  for _, outage in ipairs(input.outages) do
    if now >= outage.from and now < outage.to then return outage.to end
  end
end

local function source_of(name, plan)
  local function open(_, intake)
    local given, batch, alarm = settled[name] or 0, nil, nil
    local input = { name = name, live = true, settles = "offset" }

    local function ring()
      alarm = nil
      intake.wake()
    end

    local function wake_at(time, status)
      if alarm then clock.clear(alarm) end
      alarm = clock.alarm(time - clock.now(), ring)
      return status
    end

    function input.poll()
      if batch and batch.taken < batch.count then return contract.READY, batch, batch.count - batch.taken end
      local now, values = clock.now(), {}
      if is_out(plan, now) then return wake_at(is_out(plan, now), contract.STALLED) end
      while #values < plan.batch_size and plan.events[given + #values + 1] do
        if plan.arrivals[given + #values + 1] > now then break end
        values[#values + 1] = plan.events[given + #values + 1]
      end
      if #values == 0 then
        return plan.events[given + 1] and wake_at(plan.arrivals[given + 1], contract.EMPTY) or contract.ENDED
      end
      batch, given = Batch.of_values(input, values, given + 1), given + #values
      return contract.READY, batch, batch.count
    end

    function input.settle(_, own, first, count, outcome)
      if outcome ~= "released" then settled[name] = math.max(settled[name] or 0, own:id(first + count - 1)) end
    end

    intake.add_input(input)
    intake.finish()
    return { close = function() alarm = alarm and clock.clear(alarm) end }
  end
  return contract.source { name = name, recipe = name, live = true, durable = true, open = open }
end

local function build(member)
  if member.kind == "on" then return member.pattern end
  if not member.members then return cep.no(member.pattern, member.delay) end
  local list = {}
  for index, each in ipairs(member.members) do
    list[index] = build(each)
  end
  return cep[member.kind](list)
end

local loops = {}
for _, scenario in ipairs(read_json "scenarios.json") do
  local name, sources = "seed-" .. scenario.seed, {}
  for number, plan in ipairs(scenario.inputs) do
    sources[number] = source_of(name .. "/" .. number, plan)
  end
  local rule = cep.rule(name, {
    key = "key",
    time = "t",
    lateness = scenario.lateness,
    advance_after = scenario.advance_after,
    scheduler = scenario.scheduler,
    on = { start = true },
    run = function(start)
      local seen, trace = cep.wait(build(scenario.member), scenario.limit), {}
      for index, event in ipairs(seen.events) do
        trace[index] = event.n
      end
      return { start.n, ("%s at %d: %s"):format(seen.outcome, cep.now(), table.concat(trace, " ")) }
    end,
  })
  local from = eddy.source.merge(sources)
  loops[#loops + 1] =
    eddy.loop(name, { from = from, script = rule, to = "results.jsonl", failed = "failed.jsonl", autostart = false })
end

eddy.main(function()
  eddy.sleep(START)
  for _, loop in ipairs(loops) do
    loop:start()
  end
  if not STOP then return end
  eddy.sleep(STOP - START)
  -- The last acknowledgements are lost, so their events come again.
  local kept = {}
  for name, count in pairs(settled) do
    kept[name] = math.max(count - 2, 0)
  end
  local file = assert(io.open("settled.json", "w"))
  file:write(json.encode(kept))
  file:close()
  if HOW == "kill" then os.execute "kill -9 $PPID" end
  eddy.shutdown()
end)
