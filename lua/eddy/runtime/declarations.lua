-- What an app's top level has declared, as data. Every cell evaluates the same code, so all hold the same catalogue,
-- and a reload is the difference between two of them.
local Fingerprinter = require "eddy.base.fingerprint"
local errors = require "eddy.base.errors"
local options = require "eddy.base.options"
local scope = require "eddy.runtime.scope"

---All are optional. Only `validate`, `load`, `prepare` and `check_removal` may raise.
---@class eddy.Declaration
---@field validate? fun(self: any) once all is declared, in every cell
---@field load? fun(self: any) on the main cell, as the run starts and before any `launch`. It may wait
---@field launch? fun(self: any) on the main cell, as the run starts or when a reload adds it
---@field prepare? fun(self: any, live: any?) on the main cell, before a reload is decided: takes what could be refused
---@field discard? fun(self: any) the reload was refused after `prepare`
---@field withdraw? fun(self: any) in every cell: the reload that would have added it has failed
---@field update? fun(self: any, fresh: any) in every cell: takes over what a reload declared under its name, so that
---old and new code hold the same object. Without it, the fresh one is launched and this one retired
---@field check_removal? fun(self: any) on the main cell, before a reload that no longer declares it is decided
---@field retire? fun(self: any) in every cell: a reload has removed or replaced it

---@class eddy.Entry
---@field kind string
---@field name string
---@field what string
---@field fresh eddy.Declaration as this evaluation made it
---@field value eddy.Declaration what users hold: `fresh`, or an earlier one that `update`s
---@field where? string
---@field fingerprint? string

---@class eddy.Catalogue
---@field entries eddy.Entry[] in the order declared
---@field by_kind table<string, table<string, any>>
---@field by_what table<string, eddy.Entry>

---@return eddy.Catalogue
local function new_catalogue() return { entries = {}, by_kind = {}, by_what = {} } end

local live = new_catalogue()
---The catalogue that is being declared, else the live one.
local shown = live
---@type eddy.Catalogue|false
local in_progress = false

local declarations = {
  ---Whether the top level is being evaluated.
  open = false,
  ---Under `eddy test` and in a REPL of its own, a declaration may come at any time and takes effect at once.
  immediate = false,
  ---The version of the app's files that this cell runs. Each reload makes a new one.
  generation = 0,
}

function declarations.make_immediate() declarations.immediate = true end

---@param generation integer
function declarations.use_generation(generation) declarations.generation = generation end

---Raises unless a declaration can be made now under this name.
---@param kind string such as "loop"
---@param name any
---@return string what such as 'loop "orders"', for messages
function declarations.claim(kind, name)
  options.argument("the name of a " .. kind, options.name, name)
  local what = kind == "handler" and name or ('%s "%s"'):format(kind, name)
  if declarations.immediate then return what end
  if not declarations.open then errors.raise("invalid", "%s must be declared at the top level of the app", what) end
  if shown.by_what[what] then errors.raise("invalid", "%s is declared twice", what) end
  return what
end

---@type eddy.Entry[]
local scoped = {}

---Stops what the running test has declared.
function declarations.retire_scoped()
  while #scoped > 0 do
    local value = table.remove(scoped).value
    if value.retire then value:retire() end
  end
end

---@param entry eddy.Entry one that is about to be added
local function undo_with_scope(entry)
  local hidden, count = live.by_what[entry.what], #live.entries
  scoped[#scoped + 1] = entry
  scope.on_end(function()
    declarations.retire_scoped()
    live.entries[count + 1], live.by_what[entry.what] = nil, hidden
    live.by_kind[entry.kind][entry.name] = hidden and hidden.value
  end)
end

---@generic T
---@param kind string
---@param name string
---@param declared T
---@return T # what the user is to hold
function declarations.add(kind, name, declared)
  local what, fresh = declarations.claim(kind, name), declared --[[@as eddy.Declaration]]
  local earlier = shown ~= live and live.by_what[what]
  local value = earlier and earlier.value.update and earlier.value or fresh
  local entry = { kind = kind, name = name, what = what, fresh = fresh, value = value }
  if scope.is_open() then undo_with_scope(entry) end
  entry.where = select(2, errors.traceback())
  shown.by_kind[kind] = shown.by_kind[kind] or {}
  shown.by_kind[kind][name], shown.by_what[what], shown.entries[#shown.entries + 1] = value, entry, entry
  Fingerprinter.treat_as_name(value, what)
  Fingerprinter.treat_as_name(fresh, what)
  if declarations.immediate and fresh.validate then fresh:validate() end
  if declarations.immediate and fresh.load then fresh:load() end
  if declarations.immediate and fresh.launch then fresh:launch() end
  return value
end

---@param kind string
---@param name string
---@return any
function declarations.find(kind, name) return shown.by_kind[kind] and shown.by_kind[kind][name] end

---@param kind string
---@return table<string, any> by_name
function declarations.all(kind) return shown.by_kind[kind] or {} end

---@generic T
---@param held T what the user holds
---@return T # what this evaluation has made of it, which a reload has yet to update it with
function declarations.fresh_of(held)
  local entry = shown.by_what[
    (held --[[@as any]]).what
  ]
  return entry and entry.fresh or held
end

---What this evaluation made of that kind, in order. During a reload, `all` may give older objects in their place.
---@param kind string
---@return any[]
function declarations.fresh(kind)
  local found = {}
  for _, entry in ipairs(shown.entries) do
    if entry.kind == kind then found[#found + 1] = entry.fresh end
  end
  return found
end

---@return eddy.Catalogue
function declarations.live() return live end

---Whether a reload is being evaluated, which must change nothing that is running.
---@return boolean
function declarations.is_aside() return shown ~= live end

---The catalogue that is being declared and validated now, if any. It can key what one evaluation gathers.
---@return eddy.Catalogue|false
function declarations.in_progress() return in_progress end

---Calls the method where there is one, and places its error at the declaration.
---@param entry eddy.Entry
---@param declared eddy.Declaration
---@param method string
---@param argument? any
function declarations.ask(entry, declared, method, argument)
  if not declared[method] then return end
  local ok, err = xpcall(declared[method], errors.capture, declared, argument)
  if ok then return end
  err.where = err.where or entry.where
  error(err)
end

---@param catalogue eddy.Catalogue one that will never be live
function declarations.withdraw(catalogue)
  for _, entry in ipairs(catalogue.entries) do
    if not live.by_what[entry.what] and entry.fresh.withdraw then entry.fresh:withdraw() end
  end
end

---@param evaluate fun()
local function fill(evaluate)
  declarations.open = true
  evaluate()
  declarations.open = false
  if require("eddy.runtime.cell").is_main then
    for name, module in pairs(package.loaded) do
      if type(module) == "table" and tostring(name):find "^eddy%f[.%z]" then
        Fingerprinter.treat_as_name(module, "module")
      end
    end
    local fingerprinter = Fingerprinter.new()
    for _, entry in ipairs(shown.entries) do
      entry.fingerprint = fingerprinter:of(entry.fresh, 0, true)
    end
  end
  for _, entry in ipairs(shown.entries) do
    declarations.ask(entry, entry.fresh, "validate")
  end
end

---Runs an app's top level and validates what it declares.
---@param evaluate fun()
---@param aside boolean into a catalogue of its own, which is not live until `switch_to`
---@return eddy.Catalogue? catalogue
---@return eddy.Error? err
function declarations.collect(evaluate, aside)
  shown = aside and new_catalogue() or live
  local catalogue = shown
  in_progress = catalogue
  local ok, err = xpcall(fill, errors.capture, evaluate)
  shown, in_progress, declarations.open = live, false, false
  if ok then return catalogue end
  declarations.withdraw(catalogue)
  return nil, errors.capture(err)
end

---Runs the top level of an earlier version of the app, for the sake of what began on it. Nothing that it declares is
---validated or launched, and its code holds the live declarations wherever a reload's would.
---@param evaluate fun()
---@return eddy.Catalogue? catalogue
---@return eddy.Error? err
function declarations.recollect(evaluate)
  local catalogue = new_catalogue()
  shown, declarations.open = catalogue, true
  local ok, err = xpcall(evaluate, errors.capture)
  shown, declarations.open = live, false
  declarations.withdraw(catalogue)
  if ok then return catalogue end
  return nil, errors.capture(err)
end

function declarations.launch()
  for _, entry in ipairs(live.entries) do
    if entry.value.launch then entry.value:launch() end
  end
end

---@param catalogue eddy.Catalogue
function declarations.switch_to(catalogue)
  live, shown = catalogue, catalogue
end

return declarations
