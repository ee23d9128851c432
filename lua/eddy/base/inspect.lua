-- Any Lua value as readable text, for where JSON cannot hold it.
local bytes = require "eddy.base.bytes"

local MOST_DEPTH = 16

---@param value any
---@param open table<table, boolean> the tables that it is inside of
---@param depth integer
---@return string
local function show(value, open, depth)
  if type(value) == "string" then return bytes.readable((("%q"):format(value):gsub("\\\n", "\\n"))) end
  if type(value) ~= "table" then return tostring(value) end
  if open[value] or depth == MOST_DEPTH then return "{...}" end
  open[value] = true
  local items, fields = {}, {}
  for index, item in ipairs(value) do
    items[index] = show(item, open, depth + 1)
  end
  for key, item in pairs(value) do
    if not items[key] then
      local name = type(key) == "string" and key:match "^[%a_][%w_]*$" or "[" .. show(key, open, depth + 1) .. "]"
      fields[#fields + 1] = name .. " = " .. show(item, open, depth + 1)
    end
  end
  open[value] = nil
  table.sort(fields)
  for _, text in ipairs(fields) do
    items[#items + 1] = text
  end
  return #items == 0 and "{}" or "{ " .. table.concat(items, ", ") .. " }"
end

---@param value any
---@return string
return function(value) return show(value, {}, 0) end
