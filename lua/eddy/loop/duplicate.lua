-- Copies what `map` gave, for one more attempt or script. It is no message, so it may be any Lua value: metatables and
-- cycles are kept, and functions, userdata and eddy's own objects are shared.
local errors = require "eddy.base.errors"

---@type table<table, boolean>
local verdicts = setmetatable({}, { __mode = "k" })

---Whether it is the metatable of futures, refs, sockets or the like, of which a copy would be dead.
---@param meta table
---@return boolean
local function is_eddys(meta)
  if verdicts[meta] == nil then
    verdicts[meta] = false
    for _, method in next, meta do
      if type(method) == "function" and errors.is_own(debug.getinfo(method, "S")) then verdicts[meta] = true end
    end
  end
  return verdicts[meta]
end

---@param value any
---@param copies table<table, table>
---@return any
local function duplicate(value, copies)
  if type(value) ~= "table" then return value end
  local meta = debug.getmetatable(value)
  if copies[value] or meta and is_eddys(meta) then return copies[value] or value end
  local copy = {}
  copies[value] = copy
  for key, member in next, value do
    copy[key] = duplicate(member, copies)
  end
  return (setmetatable(copy, meta))
end

---@generic T
---@param value T
---@return T
return function(value) return duplicate(value, {}) end
