-- Checks that folders depend one way, in Lua and in C. docs/architecture.md explains the layers.
-- Usage: luajit layers.lua ROOT [OBJECT...]
--
-- A Lua module depends on every module that one of its strings names, so a late require, a table of module names and
-- a mail route all count. A C file depends on what it includes, and on the objects whose symbols it uses.
local reflect = require "jit.util"

-- Each may depend only on those before it. The folders in `connectors` may not depend on each other.
local LUA_LAYERS = [[
  base value json runtime log metrics flow fs process time crypto
  store net http format
  stream
  actor loop channel rule window lookup
  connectors cluster
  source cep init app inspect testing cli boot
]]
local HOST_LAYERS = "base value cell io store net format stream actor rule window lookup connectors app cli"

local root = assert(arg[1], "usage: layers.lua ROOT [OBJECT...]")
local faults = {}

---@param format string
---@param ... any
local function report(format, ...) faults[#faults + 1] = format:format(...) end

---@param command string
---@return fun(): string?
local function lines_of(command) return assert(io.popen(command)):lines() end

---@param path string from the root
---@return string
local function read(path) return assert(io.open(root .. "/" .. path)):read "*a" end

---@param layers string
---@param path string below `lua/eddy/` or `host/`
---@return string unit
---@return integer? rank
local function locate(layers, path)
  local folder = path:match "^[^/.]+"
  return path:match "^(connectors/[^/]+)/" or folder, (layers:find("%f[%w]" .. folder .. "%f[%W]"))
end

---@param layers string
---@param prefix string
---@param from string
---@param to string
local function check_direction(layers, prefix, from, to)
  local from_unit, from_rank = locate(layers, from)
  local to_unit, to_rank = locate(layers, to)
  if not from_rank or not to_rank then
    report("%s%s is in no layer", prefix, from_rank and to_unit or from_unit)
  elseif from_unit ~= to_unit and from_unit ~= to_unit:match "^[^/]+" and to_rank >= from_rank then
    report("%s%s depends on %s, which is not below it", prefix, from, to)
  end
end

---@param code any a function, or the prototype of one inside it
---@param found table<string, true>
---@return table<string, true> found gains its strings, also those in table constructors
local function strings_of(code, found)
  for index = 1, reflect.funcinfo(code).gcconsts do
    local constant = reflect.funck(code, -index)
    if type(constant) == "proto" then strings_of(constant, found) end
    for key, value in pairs(type(constant) == "table" and constant or { constant }) do
      found[tostring(key)], found[tostring(value)] = true, true
    end
  end
  return found
end

---@type table<string, string> the path below `lua/eddy/` of each module and folder, by its dotted name
local paths = {}

---Reports each assignment to a module of another folder.
---@param path string
---@param text string
local function check_writes(path, text)
  local code = text:gsub("%-%-[^\n]*", "")
  for name, module in code:gmatch 'local ([%w_]+) = require "([%w_.]+)"\n' do
    local is_foreign = paths[module] and locate(LUA_LAYERS, paths[module]) ~= locate(LUA_LAYERS, path)
    for line in is_foreign and code:gmatch "[^\n]+" or string.gmatch("", ".") do
      local targets = line:gsub("^.-%f[%w]then ", ""):match "^([%w_.,%s%[%]]+) = " or line:match "^%s*function (%S+)%("
      local field = targets and targets:gsub("%b[]", ""):match("%f[%w_.]" .. name .. "[.:][%w_]+")
      if field then report("lua/eddy/%s writes %s, which belongs to %s", path, field, paths[module]) end
    end
  end
end

local function check_lua()
  local files = {}
  for path in lines_of(("cd '%s/lua/eddy' && find . -name '*.lua' -printf '%%P\\n'"):format(root)) do
    local name = ("eddy/" .. path):gsub("%.lua$", ""):gsub("/init$", ""):gsub("/", ".")
    files[#files + 1], paths[name] = path, path
    -- A name that is put together at run time begins with its folder's.
    if path:find "/" then paths[name:match "^.*%."] = name:find "%..*%." and path or nil end
  end
  -- The word alone is the program's name far more often than its module's.
  paths.eddy = nil
  for _, path in ipairs(files) do
    local text = read("lua/eddy/" .. path)
    for constant in pairs(strings_of(assert(loadstring(text, path)), {})) do
      local named = paths[constant:match "^[^#]*"]
      if named then check_direction(LUA_LAYERS, "lua/eddy/", path, named) end
    end
    if text:find 'require[ (]"eddy%.?"' then check_direction(LUA_LAYERS, "lua/eddy/", path, "init.lua") end
    check_writes(path, text)
  end
end

local function check_includes()
  for path in lines_of(("cd '%s/host' && find . -type f -printf '%%P\\n'"):format(root)) do
    for included in read("host/" .. path):gmatch '#include "([^"]+)"' do
      check_direction(HOST_LAYERS, "host/", path, included)
    end
  end
end

---@param calls table<string, table<string, true>> the files that each file calls
local function check_circles(calls)
  local done, trail, place_in_trail = {}, {}, {}
  local function visit(path)
    if place_in_trail[path] then
      return report("host/%s calls itself by way of %s", path, table.concat(trail, ", ", place_in_trail[path] + 1))
    end
    if done[path] then return end
    trail[#trail + 1] = path
    place_in_trail[path] = #trail
    for callee in pairs(calls[path] or {}) do
      visit(callee)
    end
    done[path], place_in_trail[path], trail[#trail] = true, nil, nil
  end
  for path in pairs(calls) do
    visit(path)
  end
end

---@param objects string[]
local function check_calls(objects)
  local definers, uses, calls = {}, {}, {}
  for line in lines_of("nm --extern-only --portability --print-file-name " .. table.concat(objects, " ")) do
    local path, symbol, kind = line:match "host/(.-)%.o: (%S+) (%a)"
    if kind == "U" then
      uses[#uses + 1] = { path = path, symbol = symbol }
    elseif kind and kind:find "[BDRT]" then
      definers[symbol] = path
    end
  end
  for _, use in ipairs(uses) do
    local definer = definers[use.symbol]
    calls[use.path] = calls[use.path] or {}
    if definer and not calls[use.path][definer] then
      calls[use.path][definer] = true
      check_direction(HOST_LAYERS, "host/", use.path, definer)
    end
  end
  check_circles(calls)
end

check_lua()
check_includes()
if arg[2] then check_calls { unpack(arg, 2) } end
table.sort(faults)
for index, fault in ipairs(faults) do
  if fault ~= faults[index - 1] then io.stderr:write(fault, "\n") end
end
os.exit(#faults == 0 and 0 or 1)
