-- Lua's globals, set up before any other module is loaded.
--
-- LuaJIT gives a loop over its own `next` a special instruction, and the compiled form of that can skip entries or
-- never end (LuaJIT issues 827 and 1510, among others). A loop over any other function takes the ordinary instruction.
-- So `pairs` and `next` are wrappers.
--
-- The library also has globals of its own, as an app that forgets `local` in `type = event.type` would break it.
local error, next, type = error, next, type

local NO_TABLE = "bad argument #1 to '%s' (table expected, got %s)"

---@param object table
---@param previous? any
---@return any key
---@return any? value
local function following(object, previous)
  if type(object) ~= "table" then error(NO_TABLE:format("next", type(object)), 2) end
  local key, value = next(object, previous)
  if key == nil then return nil end
  return key, value
end

---@param object table
---@return function, table, nil
local function entries(object)
  if type(object) ~= "table" then error(NO_TABLE:format("pairs", type(object)), 2) end
  return following, object, nil
end

rawset(_G, "next", following)

-- `print` is looked up each time, as it has yet to be replaced.
local own = setmetatable({}, { __index = _G })
for name, value in entries(_G) do
  if name ~= "print" then own[name] = value end
end
-- Unlike the app's, these catch a runaway. See host/cell/protected_calls.h.
for name, value in entries(debug.getregistry()["eddy.protected_calls"]) do
  own[name] = value
end

---@type fun(): any
local is_order_wanted

-- The app may keep it in a local before any order is wanted, so it is never replaced for that.
own.pairs = entries
rawset(_G, "pairs", function(object)
  if type(object) ~= "table" then error(NO_TABLE:format("pairs", type(object)), 2) end
  if is_order_wanted and is_order_wanted() then return own.require "eddy.base.sorted_pairs"(object) end
  return following, object, nil
end)

local load_module, loaded = require, package.loaded

---The library loads much only where it is used, and a call of Lua's own `require` would end a compiled trace there.
---@param name string
---@return any
function own.require(name)
  local kind = type(loaded[name])
  if kind == "table" or kind == "function" then return loaded[name] end
  return load_module(name)
end

local load_embedded = package.loaders[2]
rawset(package.loaders, 2, function(name)
  local chunk = load_embedded(name)
  return chunk and own.setfenv(chunk, own)
end)

return {
  ---LuaJIT's own, which is quicker. A loop over it is safe under any name but `next` and `pairs`.
  next_entry = next,
  ---@param test fun(): any the app's `pairs` is sorted whenever this holds
  sort_pairs_when = function(test) is_order_wanted = test end,
}
