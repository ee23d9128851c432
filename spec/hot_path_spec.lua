-- The code that runs for each event or message must be compiled. Only the interpreter calls a count hook, so the hook
-- measures what is left to it, whatever the machine's speed.
local run = require "spec.support.run"

local WARM_UP, MEASURED = 60000, 20000

-- `tick` is called once for each event. After the warm-up it counts the traces that are aborted in the app's code, and
-- then the interpreter's instructions. It cannot do both at once, since a hook aborts traces.
local PROBE = ([[
  local ticks, interpreted, aborted, warm_up, measured = 0, 0, 0, %d, %d
  local function on_trace(what, _, fn)
    if what == "abort" and require("jit.util").funcinfo(fn).source == "@app.lua" then aborted = aborted + 1 end
  end
  local function change_phase()
    if ticks == warm_up then
      jit.attach(on_trace, "trace")
    elseif ticks == warm_up + measured then
      jit.attach(on_trace)
      debug.sethook(function() interpreted = interpreted + 100 end, "", 100)
    elseif ticks == warm_up + 2 * measured then
      debug.sethook()
      io.stderr:write(math.floor(interpreted / measured), " ", aborted)
    end
  end
  local function tick()
    ticks = ticks + 1
    if ticks %% measured == 0 then change_phase() end
  end
]]):format(WARM_UP, MEASURED)

local input = {}
for number = 1, WARM_UP + 2 * MEASURED do
  local kind = number % 3 == 0 and "login" or "query"
  input[number] = ('{"n":%d,"type":"%s","user":"u%d","geo":{"city":"Oslo"}}'):format(number, kind, number % 50)
end

local function measure(source)
  local result = run.app(PROBE .. source, { input = input, shell = "eddy run app.lua --threads 1 >/dev/null" })
  assert.equal(0, result.status, result.stderr)
  local interpreted, aborted = result.stderr:match "^(%d+) (%d+)$"
  return tonumber(interpreted), tonumber(aborted)
end

local SCRIPT = [[script = function(e)
  tick()
  if e.type == "login" then return { user = e.user, city = e.geo.city } end
end]]

describe("the compiled path", function()
  for name, source in pairs {
    ["a script"] = ('eddy.loop("l", { %s })'):format(SCRIPT),
    ["a script with a key"] = ('eddy.loop("l", { key = "user", concurrency = 8, %s })'):format(SCRIPT),
    ["a script after map"] = ('eddy.loop("l", { map = function(e) return e end, %s })'):format(SCRIPT),
    ["a script on a scheduler"] = ('eddy.loop("l", { scheduler = "sticky", %s })'):format(SCRIPT),
    ["a script with a key on a scheduler"] = ('eddy.loop("l", { scheduler = "sticky", key = "user", %s })'):format(
      SCRIPT
    ),
    ["a task that is awaited"] = ("eddy.main(function() for _ = 1, %d do eddy.task(tick):await() end end)"):format(
      #input
    ),
    ["an actor's messages"] = ([[
      local Echo = eddy.actor("Echo", { on = { ping = function(_, left, ref)
        tick()
        if left > 1 then ref:tell("ping", left - 1, ref) end
      end } })
      eddy.main(function() local ref = Echo:spawn(); ref:tell("ping", %d, ref) end)]]):format(#input),
  } do
    it("covers " .. name, function()
      local interpreted, aborted = measure(source)
      assert.is_true(interpreted < 20, interpreted .. " instructions an event were interpreted")
      assert.equal(0, aborted)
    end)
  end

  for name, before in pairs { ["a dormant rule"] = "", ["a rule with a statement before its wait"] = "cep.now();" } do
    it("covers " .. name, function()
      local source = [[local cep = require "eddy.cep"
        return cep.rule("r", { key = "user", time = "n", on = {}, run = function(e) %s
          local seen = cep.wait(cep.all { { type = "login", n = cep.gt(e.n) }, { type = "query" } }, 120)
          tick()
          return { user = e.user, outcome = seen.outcome }
        end })]]
      local interpreted, aborted = measure(source:format(before))
      assert.is_true(interpreted < 20, interpreted .. " instructions an instance were interpreted")
      assert.equal(0, aborted)
    end)
  end

  it(
    "is measured by a probe that sees the interpreter",
    function() assert.is_true(measure(('jit.off(); eddy.loop("l", { %s })'):format(SCRIPT)) > 200) end
  )
end)
