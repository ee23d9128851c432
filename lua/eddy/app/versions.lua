-- Packs the app's Lua files so that they can be stored, and evaluates a version that was stored earlier.
--
-- An earlier version has globals and modules of its own. What it declares stands for the present declarations of the
-- same names, so its code reaches today's actors and connections.
local Fingerprinter = require "eddy.base.fingerprint"
local app = require "eddy.app"
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local hash = require "eddy.base.hash"
local message = require "eddy.value.message"
local recorded = require "eddy.runtime.recorded"

---The kinds of declaration that a rule can call. One that is gone, such as a server, concerns no instance otherwise.
local CALLED = { behaviour = true, context = true, channel = true, lookup = true, postgres = true, script = true }

local versions = {}

---Also finds the modules that only a handler requires, as far as their names are written out.
---@return table<string, eddy.SourceFile> # by the module's name; the app's own file has the name ""
local function find_files()
  local files, tried, pending = {}, { [""] = true }, {}
  local function add(name, file)
    files[name] = file
    for required in file.text:gmatch "require[%s(,]*[\"']([^\"'\n]+)[\"']" do
      pending[#pending + 1] = required
    end
  end
  add("", app.main_file())
  for name in pairs(app.modules) do
    pending[#pending + 1] = name
  end
  for _, name in ipairs(pending) do
    if not tried[name] and not name:find "^eddy%f[.%z]" then
      local ok, file, is_own = pcall(app.find_module, name)
      if ok and file and is_own then add(name, file) end
    end
    tried[name] = true
  end
  return files
end

---@param catalogue eddy.Catalogue
---@return eddy.Need[]
local function needs_of(catalogue)
  local needs = {}
  for _, entry in ipairs(catalogue.entries) do
    local fresh = entry.fresh --[[@as any]]
    local is_helper = entry.kind == "behaviour" and fresh.declared.is_helper
    if CALLED[entry.kind] and not is_helper then
      needs[#needs + 1] = { kind = entry.kind, name = entry.name, what = entry.what }
    end
  end
  return needs
end

---@param version eddy.Version
---@return eddy.Error? # if it declares something that the present code does not
function versions.check_needs(version)
  for _, need in ipairs(version.needs or {}) do
    if not declarations.find(need.kind, need.name) then
      return errors.bare("invalid", ("it needs %s, which the app no longer declares"):format(need.what))
    end
  end
end

---@type eddy.Version?, integer?
local present, present_generation

---@return eddy.Version
function versions.present()
  if present and present_generation == declarations.generation then return present end
  local files, texts = find_files(), {}
  for name, file in require "eddy.base.sorted_pairs"(files) do
    texts[#texts + 1] = ("%s %d %s"):format(name, #file.text, file.text)
  end
  present = { id = bit.tohex(hash.of_text(table.concat(texts))), sources = message.to_string(files) }
  present.needs, present_generation = needs_of(declarations.live()), declarations.generation
  return present
end

---@param files table<string, eddy.SourceFile>
---@return table globals
local function new_globals(files)
  local globals, loaded = setmetatable({}, { __index = _G }), {}
  globals._G, globals.package = globals, setmetatable({ loaded = loaded }, { __index = package })
  setmetatable(loaded, { __index = function(_, name) return not files[name] and package.loaded[name] or nil end })
  function globals.require(name)
    if loaded[name] then return loaded[name] end
    if not files[name] then return require(name) end
    local module = app.compile(files[name], globals)(name)
    loaded[name] = module == nil and (loaded[name] or true) or module
    return loaded[name]
  end
  return globals
end

---@param version eddy.Version gains its `needs`
---@return eddy.Catalogue? catalogue
---@return eddy.Error? err
function versions.evaluate(version)
  local function evaluate()
    local files = message.from_string(version.sources)
    app.compile(files[""], new_globals(files))()
  end
  recorded.set_silent(true)
  local catalogue, err = app.outside_handler(declarations.recollect, evaluate)
  recorded.set_silent(false)
  if not catalogue then return nil, err end
  version.needs = needs_of(catalogue)
  err = versions.check_needs(version)
  return not err and catalogue or nil, err
end

---@param roots any[]
---@param globals table becomes that of each of the app's functions that the roots lead to
local function rebind(roots, globals)
  local seen = { [_G] = true, [package.loaded] = true }
  local function visit(value)
    local kind = type(value)
    if (kind == "table" or kind == "function") and not (seen[value] or Fingerprinter.is_name(value)) then
      seen[value], roots[#roots + 1] = true, value
    end
  end
  for _, value in ipairs(roots) do
    local info = type(value) == "function" and debug.getinfo(value, "Su")
    if info and info.source:sub(1, 1) == "@" and not info.source:find "^@/usr/" then
      if getfenv(value) == _G then setfenv(value, globals) end
      for number = 1, info.nups do
        visit(select(2, debug.getupvalue(value, number)))
      end
    elseif not info then
      visit(debug.getmetatable(value))
      for _, item in next, value do
        visit(item)
      end
    end
  end
end

---A reload is about to replace the globals and modules. The code of durable rules keeps the present ones, as it would
---after a restart.
---@param before eddy.Surroundings
---@param after eddy.Surroundings
function versions.isolate_present(before, after)
  local roots = {}
  for _, rule in pairs(declarations.all "rule") do
    roots[#roots + 1] = rule:is_durable_here() and rule.run or nil
  end
  if not (roots[1] and present) then return end
  local globals = new_globals(message.from_string(versions.present().sources))
  local own, modules = {}, {}
  for name, value in pairs(before.globals) do
    -- Only what the reload replaces, so that the others stay shared with the new code.
    if rawget(globals, name) == nil and not rawequal(value, after.globals[name]) then
      globals[name], own[#own + 1] = value, value
    end
  end
  for name, module in pairs(before.modules) do
    globals.package.loaded[name], modules[#modules + 1] = module or nil, module
  end
  roots[#roots + 1], roots[#roots + 2] = own, modules
  rebind(roots, globals)
end

---@param sources string
---@param path string
---@return string?
function versions.text_of(sources, path)
  for _, file in pairs(message.from_string(sources)) do
    if file.path == path then return file.text end
  end
end

return versions
