-- Gives each test a fresh host: what the test declared, started or stored is gone after it, and its time starts at 0.
-- What a spec makes outside its tests stays, as the locals that hold it do.
local clock = require "eddy.runtime.clock"
local fiber = require "eddy.runtime.fiber"
local idle = require "eddy.testing.idle"
local lifecycle = require "eddy.runtime.lifecycle"
local scope = require "eddy.runtime.scope"
local state = require "eddy.runtime.state"

local WHAT = "the end of a test"
-- An `on_stop` or a cleanup may start something in turn.
local MOST_ROUNDS = 10

local fresh = {}

---@param list any[]
---@return table<any, boolean>
local function set_of(list)
  local set = {}
  for _, member in ipairs(list) do
    set[member] = true
  end
  return set
end

---@return (eddy.Ref|false)[]
local function actors()
  local registry = package.loaded["eddy.actor.registry"]
  return registry and table.move(registry.refs, 1, #registry.refs, 1, {}) or {}
end

---@param before table<any, boolean> the actors and waiting fibers that were there
---@return boolean found_any
local function end_newcomers(before)
  local found_any = scope.undo_all()
  for _, ref in ipairs(actors()) do
    if ref and not before[ref] then
      found_any = true
      ref:kill()
    end
  end
  for _, waiter in ipairs(fiber.waiting()) do
    if not before[waiter] then
      found_any = true
      fiber.cancel(waiter, lifecycle.ending_error("cancelled", "the test has ended"))
    end
  end
  return found_any
end

---@param name string
---@return boolean
local function is_users_module(name)
  local path = not name:find "^eddy%f[.%z]" and package.searchpath(name, package.path)
  return path and not path:find "^/usr/" or false
end

---A module that a test required may hold what that test declared.
---@return fun() forget_later_modules
local function note_modules()
  local loaded = {}
  for name in pairs(package.loaded) do
    loaded[name] = true
  end
  return function()
    for name in pairs(package.loaded) do
      if not loaded[name] and is_users_module(name) then package.loaded[name] = nil end
    end
  end
end

---The modules that users hold, and so may stub.
local PUBLIC_MODULES = set_of { "eddy", "eddy.cep", "eddy.testing" }
for _, part in pairs(getmetatable(require "eddy").lazy) do
  if not part[2] then PUBLIC_MODULES[part[1]] = true end
end

---If the module is a public one, its fields are put back as they are now when the running test ends.
---@param name string
---@param module any
function fresh.restore_after_test(name, module)
  if not PUBLIC_MODULES[name] or type(module) ~= "table" then return end
  local fields = {}
  for key, value in next, module do
    fields[key] = value
  end
  scope.on_end(function()
    for _, keys in ipairs { module, fields } do
      for key in next, keys do
        rawset(module, key, fields[key])
      end
    end
  end)
end

---@param test fun()
function fresh.run(test)
  local before = set_of(actors())
  for _, waiter in ipairs(fiber.waiting()) do
    before[waiter] = true
  end
  scope.open()
  scope.on_end(note_modules())
  scope.on_end(state.preserve())
  for name in pairs(PUBLIC_MODULES) do
    fresh.restore_after_test(name, package.loaded[name])
  end
  -- This reverts busted's stubs and spies, on any table.
  local stubs = require("luassert"):snapshot()
  scope.on_end(function() stubs:revert() end)
  clock.restart()
  if package.loaded["eddy.metrics"] then require("eddy.metrics").reset() end
  test()
  fiber.reset(fiber.current --[[@as eddy.Fiber]])
  for _ = 1, MOST_ROUNDS do
    local found_any = end_newcomers(before)
    if not found_any and not fiber.any_ready() then break end
    idle.await(WHAT)
  end
  require("eddy.runtime.unobserved").report_all()
  scope.close()
end

return fresh
