-- `eddy new DIR`
local cell = require "eddy.runtime.cell"
local fiber = require "eddy.runtime.fiber"
local fs = require "eddy.fs"
local guard = require "eddy.runtime.guard"
local host = require "eddy.base.host"
local invocation = require "eddy.runtime.invocation"
local C = host.bind()

local FILES = { "app.lua", "events.jsonl", "spec/app_spec.lua" }

---@param folder string
local function create(folder)
  for _, name in ipairs(FILES) do
    if fs.exists(folder .. "/" .. name) then
      io.stderr:write(("eddy: %s/%s exists already; nothing was written\n"):format(folder, name))
      return C.app_fail(cell.app, C.EXIT_USAGE)
    end
  end
  fs.mkdir(folder .. "/spec")
  for _, name in ipairs(FILES) do
    fs.write(folder .. "/" .. name, host.embedded("template/" .. name))
  end
  io.stderr:write(("Made %s. In it, try:\n  eddy run app.lua < events.jsonl\n  eddy test\n"):format(folder))
end

return function()
  fiber.spawn(function()
    if not guard.call("eddy new failed", create, invocation.subject) then C.app_fail(cell.app, C.EXIT_FAILED) end
  end)
end
