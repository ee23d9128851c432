-- The app's `pairs` under the virtual clock and in a durable instance. LuaJIT orders a table's keys by a seed and by
-- addresses, which differ from run to run, and so would all that a handler does in that order.
---@param list any[]
---@param more any[]
local function append(list, more) table.move(more, 1, #more, #list + 1, list) end

---Numbers, strings, then booleans, refs and 64-bit integers by their text. Other keys have nothing to be sorted by.
---@param object table
---@return any[]
local function sorted_keys(object)
  local keys, strings, spelled, rest, texts = {}, {}, {}, {}, {}
  for key in pairs(object) do
    local kind = type(key)
    local list = kind == "number" and keys or kind == "string" and strings or rest
    if kind == "boolean" or kind == "cdata" and not tostring(key):find "^cdata<" then
      list, texts[key] = spelled, tostring(key)
    end
    list[#list + 1] = key
  end
  table.sort(keys)
  table.sort(strings)
  table.sort(spelled, function(one, other) return texts[one] < texts[other] end)
  append(keys, strings)
  append(keys, spelled)
  append(keys, rest)
  return keys
end

---@param object table
---@return function, table, nil
return function(object)
  if type(object) ~= "table" then
    error(("bad argument #1 to 'pairs' (table expected, got %s)"):format(type(object)), 2)
  end
  local keys, place = sorted_keys(object), 0
  return function()
    -- The loop may have removed some.
    repeat
      place = place + 1
    until keys[place] == nil or rawget(object, keys[place]) ~= nil
    if keys[place] == nil then return nil end
    return keys[place], rawget(object, keys[place])
  end,
    object,
    nil
end
