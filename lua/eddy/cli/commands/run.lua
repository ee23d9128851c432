-- `eddy run`
local app = require "eddy.app"
local cell = require "eddy.runtime.cell"
local fiber = require "eddy.runtime.fiber"
local invocation = require "eddy.runtime.invocation"
local lifecycle = require "eddy.runtime.lifecycle"
local C = require("eddy.base.host").bind()

-- It logs its own outcome.
local function reload() pcall(require("eddy.app.reload").run) end

-- With no memory to spare, the inspector goes without.
local function keep_failure(...)
  pcall(function(...) require("eddy.inspect.failures").keep(...) end, ...)
end

---@return boolean ok
local function serve_metrics()
  local address = cell.is_main and invocation.value "metrics"
  if not address or require("eddy.runtime.guard").call("eddy run", require "eddy.app.metrics_endpoint", address) then
    return true
  end
  C.app_fail(cell.app, C.EXIT_USAGE)
  return false
end

---@return boolean ok
local function start_traces()
  for _, name in ipairs(invocation.values "trace") do
    if not require("eddy.runtime.guard").call("--trace", require("eddy.inspect.trace").print_all, name) then
      C.app_fail(cell.app, C.EXIT_USAGE)
      return false
    end
  end
  return true
end

return function()
  local catalogue = serve_metrics() and app.load_or_report()
  if not (catalogue and start_traces()) then return lifecycle.shut_down(true) end
  if not cell.is_main then return end
  if #catalogue.entries == 0 then
    local hint = " has nothing to run: return a script, or declare a loop or eddy.main"
    require("eddy.runtime.log").warn(invocation.subject .. hint)
  end
  require("eddy.loop.hooks").failed:listen(keep_failure)
  cell.listen(function() fiber.spawn(reload) end, C.TOKEN_RELOAD)
  require("eddy.app.start").begin()
end
