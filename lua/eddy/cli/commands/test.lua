-- `eddy test`: busted, run as a handler.
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local fresh = require "eddy.testing.fresh"
local guard = require "eddy.runtime.guard"
local invocation = require "eddy.runtime.invocation"
local lifecycle = require "eddy.runtime.lifecycle"
local mode = require "eddy.app.mode"
local watchdog = require "eddy.runtime.watchdog"

---Busted forgets the modules that a file has loaded, but eddy's own hold the host's state and must load only once.
local function keep_own_modules()
  local load_embedded, kept = package.loaders[2], {}
  package.loaders[2] = function(name)
    local chunk = load_embedded(name)
    return chunk
      and function()
        kept[name] = kept[name] or chunk(name) or true
        fresh.restore_after_test(name, kept[name])
        return kept[name]
      end
  end
end

---Busted calls `safe` around all of a test, `before_each` and `after_each` included, and again around its body.
local function wrap_tests()
  local new_core = require "busted.core"
  package.loaded["busted.core"] = function()
    local busted, is_in_test = new_core(), false
    local safe = busted.safe
    function busted.safe(descriptor, run, element)
      if descriptor ~= "it" or is_in_test then return safe(descriptor, run, element) end
      local outcome
      is_in_test = true
      fresh.run(function() outcome = { safe(descriptor, run, element) } end)
      is_in_test = false
      return unpack(outcome)
    end
    return busted
  end
end

local function run_busted()
  if not package.searchpath("busted.runner", package.path) then
    error("busted is not installed; Debian's package is lua-busted", 0)
  end
  rawset(_G, "arg", { [0] = "eddy test", unpack(invocation.arguments) })
  keep_own_modules()
  require("eddy.app").prepare_globals()
  wrap_tests()
  require "busted.runner" { standalone = false }
end

return function()
  mode.become_interactive()
  watchdog.enforce()
  local runner = fiber.spawn(function() os.exit((guard.call("the specs did not run", run_busted))) end)
  fiber.set_kind(runner, watchdog.kind("a spec", false))

  -- The code under test may ask for a shutdown, which must not end the other tests.
  lifecycle.divert_shutdowns(declarations.retire_scoped)
  lifecycle.on("stuck", function()
    if lifecycle.reached.drain then return false end
    fiber.interrupt(runner, errors.bare("deadlock", lifecycle.explain_deadlock(runner)))
    return true
  end)
end
