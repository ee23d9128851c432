-- Values for a person to read: laid out to a width, and cut short where they are huge.
local inspect = require "eddy.base.inspect"

local MOST_DEPTH, MOST_ENTRIES, MOST_IN_ALL, LONGEST_STRING = 8, 100, 2000, 10000

---@class eddy.Showing
---@field width number
---@field open table<table, boolean> the tables that it is inside of
---@field budget integer how many more entries may be shown

---@param value table
---@return string? # for an object, whose fields are its own business
local function title_of(value)
  local meta = getmetatable(value)
  if type(meta) ~= "table" then return nil end
  if rawget(meta, "__tostring") then return tostring(value) end
  local what = rawget(meta, "__index") and (rawget(value, "what") or rawget(meta, "what"))
  return type(what) == "string" and "<" .. what .. ">" or nil
end

---@param one any
---@param other any
---@return boolean
local function in_order(one, other)
  if type(one) ~= type(other) then return type(one) < type(other) end
  return (type(one) == "string" or type(one) == "number") and one < other
end

---@param value table
---@param most integer
---@return any[] keys of the list, and then others in order
---@return integer listed how many of them are the list's
---@return integer left_out
local function keys_of(value, most)
  local keys, others, length, count = {}, {}, 0, 0
  while rawget(value, length + 1) ~= nil do
    length = length + 1
    keys[length] = length <= most and length or nil
  end
  for key in next, value do
    count = count + 1
    local is_listed = type(key) == "number" and key >= 1 and key <= length and key % 1 == 0
    if not is_listed and #keys + #others < most then others[#others + 1] = key end
  end
  table.sort(others, in_order)
  local listed = #keys
  return table.move(others, 1, #others, listed + 1, keys), listed, count - listed - #others
end

---@param texts string[]
---@param indent string
---@param width number
---@param may_share_lines boolean
---@return string
local function lay_out(texts, indent, width, may_share_lines)
  local line = "{ " .. table.concat(texts, ", ") .. " }"
  if #indent + #line <= width and not line:find "\n" then return line end
  local lines = {}
  for _, text in ipairs(texts) do
    local last = lines[#lines]
    local joins = may_share_lines and last and #last + #text + 2 <= width and not (last .. text):find "[\n{]"
    lines[#lines + (joins and 0 or 1)] = (joins and last .. " " or indent .. "  ") .. text .. ","
  end
  return "{\n" .. table.concat(lines, "\n") .. "\n" .. indent .. "}"
end

---@param value any
---@param showing eddy.Showing
---@param depth integer
---@return string
local function show(value, showing, depth)
  if type(value) == "string" and #value > LONGEST_STRING then
    local start = value:sub(1, LONGEST_STRING):gsub("[\192-\255][\128-\191]*$", "")
    return ("%s --[[ %d more bytes ]]"):format(inspect(start), #value - #start)
  end
  if type(value) == "number" and tonumber(tostring(value)) ~= value then return ("%.17g"):format(value) end
  if rawequal(value, require("eddy.json").null) then return "json.null" end
  if type(value) ~= "table" then return inspect(value) end
  local title = title_of(value)
  if title or next(value) == nil then return title or "{}" end
  if showing.open[value] or depth == MOST_DEPTH or showing.budget <= 0 then return "{...}" end
  local keys, listed, left_out = keys_of(value, math.min(MOST_ENTRIES, showing.budget))
  local texts = {}
  showing.open[value], showing.budget = true, showing.budget - #keys
  for index, key in ipairs(keys) do
    local name = type(key) == "string" and key:match "^[%a_][%w_]*$"
    local label = index <= listed and "" or (name or ("[%s]"):format(show(key, showing, depth + 1))) .. " = "
    texts[index] = label .. show(rawget(value, key), showing, depth + 1)
  end
  showing.open[value] = nil
  if left_out > 0 then texts[#texts + 1] = ("--[[ %d more ]]"):format(left_out) end
  return lay_out(texts, ("  "):rep(depth), showing.width, listed == #keys)
end

---@param value any
---@param width? number default: one line
---@return string
return function(value, width) return show(value, { width = width or math.huge, open = {}, budget = MOST_IN_ALL }, 0) end
