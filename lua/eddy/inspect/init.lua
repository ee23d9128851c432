-- The requests from the control socket that need a cell.
local Client = require "eddy.inspect.client"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local fiber = require "eddy.runtime.fiber"
local json = require "eddy.json"
local options = require "eddy.base.options"
local C = require("eddy.base.host").bind()

---Each runs on a fiber of its own, and gives its reply if it has one.
---@type table<string, fun(client: eddy.ControlClient, request: table): table?>
local operations = {
  refresh = function() require("eddy.inspect.gauges").refresh() end,
  reload = function() return require("eddy.app.reload").run() end,
  evaluate = function(client, request) return require("eddy.inspect.repl").evaluate(client, request) end,
  complete = function(client, request) return require("eddy.inspect.repl").complete(client, request) end,
  trace = function(client, request) return require("eddy.inspect.trace").follow(client, request.name) end,
  outline = function() return require "eddy.inspect.outline"() end,
  actor = function(_, request) return require("eddy.inspect.views").actor(request.path) end,
  rows = function(_, request) return require("eddy.inspect.views").rows(request) end,
  instances = function(_, request) return require("eddy.inspect.timelines").list(request) end,
  timelines = function(_, request) return require("eddy.inspect.timelines").describe(request) end,
  cancel_key = function(_, request) return require("eddy.inspect.timelines").cancel(request) end,
  resume_key = function(_, request) return require("eddy.inspect.timelines").resume(request) end,
  failures = function() return require("eddy.inspect.failures").list() end,
  retry = function(_, request) return require("eddy.inspect.failures").retry(request.cause) end,
  workflow = function(_, request)
    -- Until the loops have been launched, no rule would seem to have any instance.
    require("eddy.app.start").await()
    return require("eddy.rule.workflow.control").serve(request)
  end,
  cancel = function(client) client:cancel() end,
  leave = function(client) client:leave() end,
}

---The fields that a request needs, all of which are text.
local NEEDED = {
  evaluate = { "code" },
  complete = { "path", "stem" },
  trace = { "name" },
  actor = { "path" },
  rows = { "name" },
  retry = { "cause" },
}

---@param client eddy.ControlClient
---@param line string
local function serve(client, line)
  local ok, reply = xpcall(function()
    local request = json.decode(line)
    local operation = operations[request.op] or errors.raise("invalid", "unknown request %s", errors.show(request.op))
    for _, field in ipairs(NEEDED[request.op] or {}) do
      options.argument(request.op .. ": " .. field, options.string, request[field])
    end
    return operation(client, request)
  end, errors.capture)
  if not ok then
    local err, redact = errors.capture(reply), require "eddy.inspect.redact"
    reply = { error = redact(tostring(err)), traceback = err.traceback and redact(err.traceback) }
  end
  if reply then client:send(reply) end
end

---@param id integer the client's
---@param payload ffi.cdata*
return function(id, payload)
  -- A client is no part of the app, so its wait must not count as a deadlock when the app ends.
  fiber.spawn_internal(serve, Client.of(id), ffi.string(payload))
  C.free(payload)
end
