-- One cell's part in a reload: evaluates the new code aside, and then switches to it or drops it.
local app = require "eddy.app"
local cell = require "eddy.runtime.cell"
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"

local stage, outside_handler = {}, app.outside_handler

---What evaluating an app changes outside its catalogue.
---@class eddy.Surroundings
---@field generation integer
---@field globals table
---@field modules table<string, any>

---@class eddy.Staged
---@field catalogue eddy.Catalogue
---@field before eddy.Surroundings
---@field after eddy.Surroundings
---@field prepared eddy.Declaration[]

---@type eddy.Staged?
local staged

---@return eddy.Surroundings
local function capture()
  local globals, modules = {}, {}
  for name, value in next, _G do
    globals[name] = value
  end
  for name in pairs(app.modules) do
    modules[name] = package.loaded[name] or false
  end
  return { generation = declarations.generation, globals = globals, modules = modules }
end

---@param modules table<string, any>
local function use_modules(modules)
  for name in pairs(app.modules) do
    package.loaded[name] = nil
  end
  app.modules = {}
  for name, module in pairs(modules) do
    app.modules[name], package.loaded[name] = true, module or nil
  end
end

---Makes the changes that lead from one state to the other, and leaves what handlers have done since.
---@param from eddy.Surroundings
---@param to eddy.Surroundings
local function move(from, to)
  for _, side in ipairs { from.globals, to.globals } do
    for name in next, side do
      if not rawequal(from.globals[name], to.globals[name]) then rawset(_G, name, to.globals[name]) end
    end
  end
  use_modules(to.modules)
  declarations.use_generation(to.generation)
end

---@param catalogue eddy.Catalogue
local function secure(catalogue)
  local live = declarations.live()
  if #catalogue.entries == 0 then errors.raise("invalid", "the new code declares nothing") end
  for _, entry in ipairs(live.entries) do
    if not catalogue.by_what[entry.what] then declarations.ask(entry, entry.value, "check_removal") end
  end
  for _, entry in ipairs(catalogue.entries) do
    local earlier = live.by_what[entry.what]
    table.insert(assert(staged).prepared, entry.fresh)
    declarations.ask(entry, entry.fresh, "prepare", earlier and earlier.value)
  end
end

---Raises if the new code does not load. Either way nothing that runs has changed.
---@param generation integer
function stage.evaluate(generation)
  -- A cell that has only just started has loaded it already.
  if generation == declarations.generation or staged and staged.after.generation == generation then return end
  local before = capture()
  use_modules {}
  declarations.use_generation(generation)
  local catalogue, err = outside_handler(app.evaluate, true)
  local after = capture()
  move(after, before)
  if not catalogue then error(err) end
  staged = { catalogue = catalogue, before = before, after = after, prepared = {} }
end

---On the main cell, after `evaluate`. Raises if what runs cannot give way to the new code.
function stage.secure() secure(assert(staged).catalogue) end

function stage.drop()
  if not staged then return end
  for _, declared in ipairs(staged.prepared) do
    if declared.discard then declared:discard() end
  end
  declarations.withdraw(staged.catalogue)
  staged = nil
end

---@class eddy.ReloadReport
---@field added string[]
---@field changed string[]
---@field removed string[]

---@param new eddy.Catalogue
---@return eddy.ReloadReport
local function exchange(new)
  local old, report = declarations.live(), { added = {}, changed = {}, removed = {} }
  declarations.switch_to(new)
  for _, entry in ipairs(new.entries) do
    if entry.value ~= entry.fresh then entry.value:update(entry.fresh) end
    if entry.value == entry.fresh and cell.is_main and entry.value.launch then entry.value:launch() end
    local earlier = old.by_what[entry.what]
    if not earlier then table.insert(report.added, entry.what) end
    if earlier and earlier.fingerprint ~= entry.fingerprint then table.insert(report.changed, entry.what) end
    entry.fresh = entry.value
  end
  for _, entry in ipairs(old.entries) do
    local later = new.by_what[entry.what]
    if not later then table.insert(report.removed, entry.what) end
    if (not later or later.value ~= entry.value) and entry.value.retire then entry.value:retire() end
  end
  return report
end

---@param generation integer
---@return eddy.ReloadReport?
function stage.switch(generation)
  stage.evaluate(generation)
  local chosen = staged
  staged = nil
  if not chosen then return nil end
  if next(declarations.all "rule") then require("eddy.app.versions").isolate_present(chosen.before, chosen.after) end
  move(chosen.before, chosen.after)
  -- Compiled code holds on to the old functions, and would grow a branch for each version.
  jit.flush()
  return (outside_handler(exchange, chosen.catalogue))
end

return stage
