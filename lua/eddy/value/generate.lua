-- Functions made for one list of keys. A table constructor copies a ready table, which is quicker than inserting each
-- key. Keys are users' text, so each of their bytes enters the code as a numeric escape.
local generate = {}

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
