-- What `require "eddy"` gives.
local cell = require "eddy.runtime.cell"
local clock = require "eddy.runtime.clock"
local declarations = require "eddy.runtime.declarations"
local duration = require "eddy.base.duration"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local future = require "eddy.runtime.future"
local guard = require "eddy.runtime.guard"
local invocation = require "eddy.runtime.invocation"
local lifecycle = require "eddy.runtime.lifecycle"
local options = require "eddy.base.options"
local timer = require "eddy.runtime.timer"
local wait = require "eddy.runtime.wait"

---The parts that load when first used, to keep the start quick: a module, or a module and a field of it.
local LAZY = {
  actor = { "eddy.actor", "declare" },
  channel = { "eddy.channel", "declare" },
  context = { "eddy.actor", "context" },
  counter = { "eddy.metrics", "counter" },
  crypto = { "eddy.crypto" },
  dead_letters = { "eddy.actor", "dead_letters" },
  defer = { "eddy.actor", "defer" },
  erase = { "eddy.actor.durable.erase" },
  field = { "eddy.value.field", "for_user" },
  find = { "eddy.actor", "find" },
  flow = { "eddy.flow" },
  fs = { "eddy.fs" },
  gauge = { "eddy.metrics", "gauge" },
  histogram = { "eddy.metrics", "histogram" },
  http = { "eddy.http" },
  json = { "eddy.json" },
  log = { "eddy.runtime.log" },
  lookup = { "eddy.lookup", "declare" },
  loop = { "eddy.loop", "declare" },
  parent = { "eddy.actor", "parent" },
  net = { "eddy.net" },
  postgres = { "eddy.connectors.postgres.database", "declare" },
  process = { "eddy.process" },
  regex = { "eddy.base.regex" },
  retry = { "eddy.runtime.retry", "for_user" },
  scheduler = { "eddy.runtime.scheduler", "declare" },
  script = { "eddy.loop.pool.script", "declare" },
  self = { "eddy.actor", "self" },
  sender = { "eddy.actor", "sender" },
  source = { "eddy.source" },
  time = { "eddy.time" },
  write = { "eddy.stream.destinations", "write" },
}

local eddy = {
  ---What followed `--` on the command line.
  args = { unpack(invocation.arguments) },
  now = clock.now,
  clock = clock.real,
  after = timer.after,
  every = timer.every,
  task = future.task,
  future = future.new,
  permanent = errors.permanent,
  state = require("eddy.runtime.state").get,
}

---@param body function
local function run_main(body)
  local ok, err = guard.call_vital("eddy.main failed", body, unpack(invocation.arguments))
  if not ok and not lifecycle.caused(err) then lifecycle.shut_down() end
end

---Declares where work starts. If it raises, the app drains and exits with status 1.
---@param body fun(...: string) runs once, on the main cell, with the command line's arguments
function eddy.main(body)
  options.argument("eddy.main: the argument", options.callable, body)
  local is_first = not declarations.is_aside()
  local function launch()
    if is_first then fiber.spawn(run_main, body) end
  end
  declarations.add("handler", "eddy.main", { body = body, launch = launch })
end

---@param time eddy.Duration digits alone, as from a command line, count as milliseconds
---@return number milliseconds
function eddy.duration(time) return duration.check(tonumber(time) or time, "eddy.duration") end

---An environment variable. Raises if it is unset and has no default.
---@generic T
---@param name string
---@param default? T
---@return string|T
function eddy.env(name, default)
  local value = os.getenv(options.argument("eddy.env: the name", options.name, name)) or default
  if value == nil then errors.raise("invalid", "the environment variable %s is not set", name) end
  return value
end

---@param time eddy.Duration
function eddy.sleep(time) wait.sleep(duration.check(time, "eddy.sleep")) end

---Stops intake and drains for up to 30 s. It returns, and the caller goes on.
---@param given? { now?: boolean } `now` skips the drain
function eddy.shutdown(given)
  fiber.require_handler "eddy.shutdown"
  lifecycle.shut_down(options.check("eddy.shutdown", given, { now = options.boolean }).now)
end

---Shuts down with this exit status.
---@param status? integer from 0 to 255; default 0
function eddy.exit(status)
  fiber.require_handler "eddy.exit"
  local chosen = options.argument("eddy.exit: the status", options.whole(0, 255), status == nil and 0 or status)
  require("eddy.base.host").bind().app_choose_status(cell.app, chosen)
  lifecycle.shut_down()
end

---@param what string
---@return any
local function event_context(what)
  local context = fiber.current and fiber.current.context
  return context and context.emit and context or errors.raise("invalid", "%s works only inside a script", what)
end

---Where the event that is being handled came from.
---@return eddy.EventInfo
function eddy.event() return event_context("eddy.event"):describe() end

---Adds a result, ahead of the one that the script settles with. If the script fails, none is written.
---@param value any
function eddy.emit(value) event_context("eddy.emit"):emit(value) end

require("eddy.runtime.recorded").wrap(eddy, "eddy.", { "now", "clock" }, { is_immediate = true })
require("eddy.runtime.recorded").wrap(eddy, "eddy.", { "sleep", "after", "every" })

return setmetatable(eddy, {
  -- For the REPL's completion.
  lazy = LAZY,
  __index = function(_, name)
    local part = LAZY[name]
    if not part then return nil end
    local module = require(part[1])
    return rawset(eddy, name, part[2] and module[part[2]] or module)[name]
  end,
})
