-- `eddy.state`
local Fingerprinter = require "eddy.base.fingerprint"
local options = require "eddy.base.options"

local state = {}

---@type table<string, table>
local tables = {}

---A table of this cell that is made once, and so survives reloads.
---@generic T: table
---@param name string
---@param initial? T
---@return T
function state.get(name, initial)
  if tables[name] then return tables[name] end
  options.argument("eddy.state: the name", options.name, name)
  local made = options.argument("eddy.state: the initial value", options.table, initial or {})
  tables[name] = made
  Fingerprinter.treat_as_name(made, name)
  return made
end

---@param value table
---@param contents table<table, table> gains a shallow copy of it, and of each plain table that it leads to
local function note(value, contents)
  contents[value] = {}
  for key, item in next, value do
    contents[value][key] = item
    local is_object = type(getmetatable(item)) == "table" and getmetatable(item).__index
    if type(item) == "table" and not contents[item] and not is_object then note(item, contents) end
  end
end

---@return fun() restore puts every table back, in place, as it is now
function state.preserve()
  local contents = {}
  note(tables, contents)
  return function()
    for value, content in pairs(contents) do
      require "table.clear"(value)
      for key, item in next, content do
        rawset(value, key, item)
      end
    end
  end
end

return state
