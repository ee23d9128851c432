-- Evaluates the user's app in this cell, from a snapshot of its sources.
local cell = require "eddy.runtime.cell"
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local fiber = require "eddy.runtime.fiber"
local host = require "eddy.base.host"
local invocation = require "eddy.runtime.invocation"
local snapshot = require "eddy.runtime.snapshot"
local C = host.bind "app/snapshot"

local app = {
  ---The modules that were loaded from the user's files.
  ---@type table<string, boolean>
  modules = {},
}

---Those of them that a handler has required, rather than the top level.
---@type table<string, boolean>
local late_modules = {}

---@class eddy.SourceFile
---@field path string
---@field text string

---@param path string
---@param is_optional? boolean
---@return eddy.SourceFile? # nil if it is optional, and there is no such file
local function read(path, is_optional)
  local text, code = snapshot.read(path)
  if text then return { path = path, text = text } end
  if is_optional and require("eddy.base.errno").is_missing(code) then return nil end
  errors.raise("io", "cannot read %s: %s", path, host.strerror(code or 0))
end

---@param file eddy.SourceFile
---@param globals? table
---@return function
function app.compile(file, globals)
  local path, text = file.path, file.text
  if text:find "^\255\254" or text:find "^\254\255" then
    errors.raise("invalid", "%s is UTF-16; save it as UTF-8", path)
  end
  local chunk, message = load(text, "@" .. path, "t", globals or _G)
  ---@cast message string
  return chunk or errors.raise("invalid", "%s", message:find ":%d+:" and message or path .. ": " .. message)
end

---Looks beside the app first.
---@param name string a module's
---@return eddy.SourceFile? file
---@return boolean|string # whether it is part of the app, or with no file, where it was looked for
function app.find_module(name)
  local stem = (invocation.subject:match "^.*/" or "") .. name:gsub("%.", "/")
  local file = read(stem .. ".lua", true) or read(stem .. "/init.lua", true)
  if file then return file, true end
  local path, tried = package.searchpath(name, package.path)
  file = path and read(path, true)
  -- An installed library is not part of the app, and may not bear being loaded twice.
  if path and file then return file, not path:find "^/usr/" end
  return nil, ("\n\tno file '%s.lua'%s"):format(stem, tried or "")
end

---In place of Lua's loader of source files.
---@param name string
---@return function|string
local function load_module(name)
  local file, is_own = app.find_module(name)
  if not file then
    return is_own --[[@as string]]
  end
  local chunk = app.compile(file)
  if is_own then
    app.modules[name], late_modules[name] = true, fiber.current and true or late_modules[name]
  end
  return chunk
end

---C types cannot be declared twice, and a reload would.
local function skip_repeated_cdefs()
  local cdef, done = ffi.cdef, {}
  rawset(ffi, "cdef", function(text, ...)
    if done[text] and select("#", ...) == 0 then return end
    cdef(text, ...)
    done[text] = true
  end)
end

---Sets up what an app's code counts on, in a run and in a spec alike.
function app.prepare_globals()
  skip_repeated_cdefs()
  rawset(_G, "eddy", require "eddy")
end

---@return eddy.SourceFile # the one that the command line names
function app.main_file()
  local path = invocation.subject --[[@as string]]
  if not path:find "^:" then return assert(read(path)) end
  local is_known, text = pcall(host.embedded, "scripts/" .. path:sub(2):gsub("%W", "_") .. ".lua")
  if not is_known then errors.raise("invalid", "there is no stock script %s; `eddy --help` lists them", path) end
  return { path = path, text = text }
end

---In `return cep.window(...)` the call takes over the chunk's frame, so its error would have no line of the app's.
---@param chunk function
---@param path string
---@return any returned
local function run_top_level(chunk, path)
  local ok, value = xpcall(chunk, errors.capture)
  if ok then return value end
  local err, util = errors.capture(value), require "jit.util"
  -- As LuaJIT 2.1 numbers its two instructions for a tail call.
  local IS_TAIL_CALL, lines = { [67] = true, [68] = true }, {}
  for at = 1, err.where and 0 or util.funcinfo(chunk).bytecodes - 1 do
    if IS_TAIL_CALL[util.funcbc(chunk, at) % 256] then lines[#lines + 1] = util.funcinfo(chunk, at).currentline end
  end
  if lines[1] then err.where = path .. ":" .. table.concat(lines, " or ") end
  error(err)
end

local function evaluate()
  local path = invocation.subject --[[@as string]]
  if not declarations.is_aside() then
    require("eddy.runtime.watchdog").enforce()
    local memory_limit = invocation.value "memory-limit"
    if memory_limit then require("eddy.runtime.memory").limit(memory_limit) end
    if invocation.value "cluster" then require("eddy.cluster").use() end
    package.loaders[3] = load_module
    snapshot.keep_versions_with "eddy.app.versions"
    app.prepare_globals()
  end
  local returned = run_top_level(app.compile(app.main_file()), path)
  -- They are only compiled, so that a reload is refused rather than every handler that needs one.
  for name in pairs(late_modules) do
    package.loaders[3](name)
  end
  local is_script = type(returned) == "function"
    or type(returned) == "table" and require("eddy.loop.script").check(returned)
  if is_script then require("eddy.loop").declare(path:match "([^/]-)%.lua$" or path, { script = returned }) end
  if invocation.value "serve" or invocation.value "connect" then require("eddy.channel.split").declare() end
  if invocation.value "cluster" then require("eddy.cluster").declare() end
end

---@param aside boolean for a reload
---@return eddy.Catalogue? catalogue
---@return eddy.Error? err why it did not load
function app.evaluate(aside)
  local catalogue, err = declarations.collect(evaluate, aside)
  -- Lua lists every place where it looked for a module, one a line.
  if err then err.message = err.message:gsub("(module '[^\n]*' not found):\n.-(no file '[^\n]*').*", "%1: %2") end
  return catalogue, err
end

---Runs the function as a top level is run: outside any handler, and with a time limit of its own.
---@param act function
---@param argument? any
---@return any, any
function app.outside_handler(act, argument)
  local current = fiber.make_current(false)
  require("eddy.runtime.watchdog").begin(0)
  local first, second = act(argument)
  fiber.make_current(current)
  return first, second
end

---Loads the app, or says why not and makes the exit status 2.
---@return eddy.Catalogue?
function app.load_or_report()
  declarations.use_generation(C.snapshots_current(snapshot.handle))
  local catalogue, err = app.evaluate(false)
  if not err then return catalogue end
  require("eddy.runtime.report").error("the app did not load", err)
  C.app_fail(cell.app, C.EXIT_USAGE)
  return nil
end

return app
