-- Starts an app on the main cell. What has to be loaded, such as a lookup, is loaded before anything is launched.
local cell = require "eddy.runtime.cell"
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local lifecycle = require "eddy.runtime.lifecycle"
local wait = require "eddy.runtime.wait"
local C = require("eddy.base.host").bind()

local start = {}

local is_loading, loaded = false, wait.signal()

local function load_all()
  for _, entry in ipairs(declarations.live().entries) do
    declarations.ask(entry, entry.value, "load")
  end
end

local function run()
  local ok, err = xpcall(load_all, errors.capture)
  if ok and not lifecycle.reached.drain then
    local current = fiber.make_current(false)
    declarations.launch()
    fiber.make_current(current)
  elseif not ok and not lifecycle.caused(errors.capture(err)) then
    require("eddy.runtime.report").error("the app did not load", errors.capture(err))
    C.app_fail(cell.app, C.EXIT_USAGE)
    lifecycle.shut_down(true)
  end
  is_loading = false
  loaded:notify()
end

function start.begin()
  is_loading = true
  fiber.spawn(run)
end

---Waits until the app has been launched, or has failed to load.
function start.await()
  while is_loading do
    loaded:wait "the start"
  end
end

return start
