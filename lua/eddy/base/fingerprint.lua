-- Tells whether two evaluations of an app declared a thing alike: its options, its code, and the code and data that
-- those refer to. Comments and line numbers do not count.
local hash = require "eddy.base.hash"

-- It runs once a load, which compiling would only slow.
jit.off(true, true)

-- Past these, a table counts only by its size, so that an app with large data starts no slower.
local MOST_ENTRIES, MOST_IN_ALL, MOST_DEPTH = 10000, 100000, 100

---@class eddy.Fingerprinter
---@field private known table<any, string>
---@field private budget integer
local Fingerprinter = {}
Fingerprinter.__index = Fingerprinter

---@type table<any, string>
local names = setmetatable({}, { __mode = "k" })

---For an object that outlives an evaluation: its contents say nothing about the code, so only the name counts.
---@param object table
---@param name string
function Fingerprinter.treat_as_name(object, name) names[object] = name end

---@param object any
---@return boolean
function Fingerprinter.is_name(object) return names[object] ~= nil end

---Durable instances store fingerprints, so this spelling may not change.
---@param hashed ffi.cdata*
---@return string
local function digest(hashed) return ("%uULL"):format(hashed) end

---@return eddy.Fingerprinter
function Fingerprinter.new() return setmetatable({ known = { [_G] = "_G" }, budget = MOST_IN_ALL }, Fingerprinter) end

---@private
---@param value table
---@param depth integer
---@return string[]
function Fingerprinter:entries(value, depth)
  local count, parts = 0, {}
  for _ in next, value do
    count = count + 1
    if count > MOST_ENTRIES then break end
  end
  self.budget = self.budget - count
  if count > MOST_ENTRIES or self.budget < 0 then return { count .. " " .. #value } end
  -- In a set order, since a cycle is cut where it is first met again.
  local keys, by_text = {}, {}
  for key in next, value do
    keys[#keys + 1] = self:of(key, depth)
    by_text[keys[#keys]] = key
  end
  table.sort(keys)
  for index, text in ipairs(keys) do
    parts[index] = text .. "=" .. self:of(rawget(value, by_text[text]), depth)
  end
  return parts
end

---@private
---@param value function
---@param depth integer
---@return string[]
function Fingerprinter:code(value, depth)
  local info = debug.getinfo(value, "Su")
  if info.source:sub(1, 1) ~= "@" then return {} end
  local parts = { string.dump(value, true) }
  for index = 1, info.nups do
    parts[index + 1] = self:of(select(2, debug.getupvalue(value, index)), depth)
  end
  return parts
end

---@param value any
---@param depth? integer
---@param is_root? boolean look inside even if it has a name
---@return string
function Fingerprinter:of(value, depth, is_root)
  local kind = type(value)
  if kind == "string" then return #value .. ":" .. value end
  if kind == "number" then return ("%a"):format(value) end
  if kind == "boolean" then return tostring(value) end
  if kind == "cdata" then return require("eddy.base.integer_text").literal(value) or kind end
  if kind ~= "table" and kind ~= "function" or depth == MOST_DEPTH then return kind end
  local known = not is_root and names[value] or self.known[value]
  if known then return known end
  self.known[value] = "cycle"
  local text = table.concat((kind == "table" and self.entries or self.code)(self, value, (depth or 0) + 1), ",")
  self.known[value] = digest(hash.of_text(text))
  return self.known[value]
end

for _, module in pairs(package.loaded) do
  if type(module) == "table" then names[module] = "module" end
end

return Fingerprinter
