-- The host's side of the REPL: evaluates code as a handler, among globals that are the session's own.
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local show = require "eddy.inspect.show"
local watchdog = require "eddy.runtime.watchdog"

local repl = {}

local MODULES = { eddy = "eddy", json = "eddy.json", http = "eddy.http", cep = "eddy.cep" }
local PEEK_FUNCTIONS = { state = true, mailbox = true, instances = true }
local MOST_COMPLETIONS = 200

---@return table<string, any> # what the app has declared, by name; of two with one name, the first
local function declared()
  local by_name = {}
  for _, entry in ipairs(declarations.live().entries) do
    local value = entry.kind == "context" and rawget(entry.value, "root") or entry.value
    if entry.kind ~= "handler" and by_name[entry.name] == nil then by_name[entry.name] = value end
  end
  return by_name
end

---@param name any
---@return any
local function look_up(_, name)
  if rawget(_G, name) ~= nil then return rawget(_G, name) end
  if name == "app" then return declared() end
  if PEEK_FUNCTIONS[name] then return require("eddy.inspect.peek")[name] end
  return declared()[name] or MODULES[name] and require(MODULES[name])
end

local function refuse_exit() errors.raise("invalid", "os.exit would end the host; Ctrl-D leaves it running") end

---@param client eddy.ControlClient
---@return table
local function globals_of(client)
  if client.globals then return client.globals end
  local globals, unsent = { os = setmetatable({ exit = refuse_exit }, { __index = os }) }, 0
  function globals.print(...)
    local texts = { ... }
    for index = 1, select("#", ...) do
      texts[index] = tostring(texts[index])
    end
    local line = table.concat(texts, "\t")
    -- A task that outlives the session has the host's own output.
    if not client.globals then return print(line) end
    unsent = client:send({ printed = line, skipped = unsent }, true) and 0 or unsent + 1
  end
  function client.on_leave() client.globals = nil end
  client.globals = setmetatable(globals, { __index = look_up })
  client:stay()
  return globals
end

---@param code string
---@param globals table
---@return function
local function compile(code, globals)
  -- A local would be gone by the next line.
  local lasting = code:gsub("^%s*local +(function[%s])", "%1"):gsub("^%s*local +([%w_, ]+=)", "%1")
  local fault
  -- A tail call would leave an error no line to name.
  local expression = load("return " .. code) and "return select(1, " .. code:gsub(";%s*$", "") .. "\n)"
  for _, text in ipairs { code:find "%S" and expression or lasting, lasting, code } do
    local chunk
    chunk, fault = load(text, "=repl", "t", globals)
    if chunk then return chunk end
  end
  -- Statements and then an expression, as in `x = 2; x * 3`.
  local statements, last = (lasting:match "^.*[^%s;]" or ""):match "^(.*[;\n])(.*)$"
  local chunk = statements and load(statements .. " return " .. last, "=repl", "t", globals)
  if chunk then return chunk end
  error(errors.bare("invalid", fault --[[@as string]]))
end

---@param globals table
---@param request { width?: number, bare?: boolean }
---@param ... any
---@return string[]
local function show_all(globals, request, ...)
  local texts = {}
  for index = 1, select("#", ...) do
    local value = select(index, ...)
    texts[index] = request.bare and type(value) == "string" and value or show(value, request.width)
  end
  if ... ~= nil then globals._ = ... end
  return texts
end

---@param client eddy.ControlClient
---@param request { code: string, width?: number, bare?: boolean } `bare` gives strings without quotes
---@return { values: string[] }
function repl.evaluate(client, request)
  local globals = globals_of(client)
  local chunk = compile(request.code, globals)
  -- Interrupting compiled code would make the cell discard all of its compiled code.
  jit.off(chunk, true)
  client.evaluating = fiber.current --[[@as eddy.Fiber]]
  -- The control thread knows the session's code by this name.
  watchdog.begin(watchdog.kind("REPL session " .. client.id))
  return { values = show_all(globals, request, chunk()) }
end

---@param value any
---@return table[] # the tables whose keys can follow it after a dot or a colon
local function holders_of(value)
  local refs, holders = package.loaded["eddy.actor.ref"], {}
  if refs and type(value) == "cdata" and refs.of(value) then return { refs.methods } end
  value = type(value) == "string" and string or value
  while type(value) == "table" and #holders < 8 do
    holders[#holders + 1] = value
    local meta = getmetatable(value)
    value = type(meta) == "table" and (rawget(meta, "lazy") or rawget(meta, "__index"))
  end
  return holders
end

---@param client eddy.ControlClient
---@param request { path: string, stem: string } such as "eddy.json." and "en"
---@return { names: string[] }
function repl.complete(client, request)
  local value = globals_of(client) ---@type any
  local holders = { value, _G, declared(), MODULES, PEEK_FUNCTIONS, { app = true } }
  for name in request.path:gmatch "[%w_]+" do
    value = type(value) == "table" and value[name]
    holders = holders_of(value)
  end
  local names, seen, wants_method = {}, {}, request.path:find ":$"
  for _, holder in ipairs(holders) do
    for name, member in next, holder do
      local fits = type(name) == "string" and name:sub(1, #request.stem) == request.stem and name:find "^%a[%w_]*$"
      if fits and not seen[name] and (type(member) == "function" or not wants_method) then
        names[#names + 1], seen[name] = name, true
      end
    end
  end
  table.sort(names)
  -- The first and the last name are enough to find the prefix that all names share.
  if #names > MOST_COMPLETIONS then names[MOST_COMPLETIONS] = names[#names] end
  return { names = { unpack(names, 1, math.min(#names, MOST_COMPLETIONS)) } }
end

return repl
