-- Functions made for one list of keys. A table constructor copies a ready table, which is quicker than inserting each
-- key. Keys are users' text, so each of their bytes enters the code as a numeric escape.
local generate = {}

-- A Lua function has at most 200 locals.
local MOST_MAKER_VALUES = 160
-- A maker takes a trace for each mix of its values' types, so many of them would crowd out the program's own traces.
local MOST_COMPILED_MAKERS = 8

local maker_count = 0

---@param byte string
---@return string
local function escape(byte) return ("\\%03d"):format(byte:byte()) end

---@param keys string[]
---@param format string in which KEY stands for a key and N for its number
---@param separator string
---@return string
local function for_each(keys, format, separator)
  local parts = {}
  for index, key in ipairs(keys) do
    parts[index] = format:gsub("%u+", { KEY = '"' .. key:gsub(".", escape) .. '"', N = index })
  end
  return table.concat(parts, separator)
end

---@param keys string[]
---@param nulls table<string, true>
---@return function? maker takes a metatable and the values of the keys that are not null, and gives their table
---@return integer? arity
function generate.maker(keys, nulls)
  local present = {}
  for _, key in ipairs(keys) do
    if not nulls[key] then present[#present + 1] = key end
  end
  if #present == 0 or #present > MOST_MAKER_VALUES then return nil end
  local source = "local set = ... return function(meta, %s) return (set({ %s }, meta)) end"
  source = source:format(for_each(present, "vN", ","), for_each(present, "[KEY] = vN", ","))
  local maker = assert(load(source, "=[eddy]maker"))(setmetatable)
  maker_count = maker_count + 1
  if maker_count > MOST_COMPILED_MAKERS then jit.off(maker) end
  return maker, #present
end

---@alias eddy.Copier fun(source: any, depth: integer, root: any): any

---@param keys string[]
---@param copy_value eddy.Copier
---@param otherwise? eddy.Copier for a table that lacks one of the keys
---@return eddy.Copier # takes a table with that many keys, and gives nil if no copier has those keys
function generate.copier(keys, copy_value, otherwise)
  local source = [[
    local get, type, copy, otherwise = ...
    return function(source, depth, root)
      %s
      return { %s }
    end]]
  local read =
    'local vN = get(source, KEY) if type(vN) == "nil" then return otherwise and otherwise(source, depth, root) end'
  source = source:format(for_each(keys, read, "\n"), for_each(keys, "[KEY] = copy(vN, depth, root)", ","))
  return assert(load(source, "=[eddy]copier"))(rawget, type, copy_value, otherwise)
end

return generate
