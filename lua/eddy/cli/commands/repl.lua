-- `eddy repl`. With no host to attach to, the main cell becomes an empty one, and the session moves to another thread.
local Link = require "eddy.cli.console.link"
local Session = require "eddy.cli.console.session"
local cell = require "eddy.runtime.cell"
local console = require "eddy.cli.console"
local ffi = require "ffi"
local fiber = require "eddy.runtime.fiber"
local invocation = require "eddy.runtime.invocation"
local lifecycle = require "eddy.runtime.lifecycle"
local mail = require "eddy.runtime.mail"
local C = require("eddy.base.host").bind "app/inspector"

-- The only client of a host that has no socket.
local OWN_CLIENT = 1

---@param descriptor integer
local function run_own_session(descriptor)
  local status = console.attempt(function() return Session.run(Link.new(descriptor), true) end)
  if status ~= C.EXIT_DONE then C.app_choose_status(cell.app, status) end
  -- Someone who leaves a prompt does not want to wait for what they left running.
  C.app_shut_down(cell.app, console.is_interactive and not invocation.value "e")
end

local move_session = mail.route(
  "eddy.cli.commands.repl",
  function(_, descriptor) fiber.spawn(run_own_session, descriptor) end
)

local function become_host()
  local ends = ffi.new "int[2]"
  local code = C.control_socket_pair(ends)
  if code < 0 then
    console.quit(C.EXIT_FAILED, "cannot start a host: %s", ffi.string(C.control_socket_explain(code)))
  end
  require("eddy.runtime.watchdog").enforce()
  C.inspector_serve_client(C.app_inspector(cell.app), ends[0])
  move_session(require("eddy.runtime.scheduler").resolve("io"):place(), ends[1])
  require("eddy.app.mode").become_interactive()
  lifecycle.on("drain", function() require("eddy.inspect.client").of(OWN_CLIENT):send { ending = true } end)
end

return function()
  if not cell.is_main then return end
  local is_host = false
  local status = console.attempt(function()
    local is_new = invocation.value "new"
    if is_new and invocation.value "pid" then console.quit(C.EXIT_USAGE, "give either --new or --pid") end
    local link = not is_new and Link.find()
    if link then return Session.run(link, false) end
    become_host()
    is_host = true
  end)
  if not is_host then os.exit(status) end
end
