-- Numbers and tables as text.
local console = require "eddy.cli.console"

local layout = {}

---@param value number
---@return string # such as "1,234,567"
function layout.count(value)
  return (("%.0f"):format(value):reverse():gsub("%d%d%d", "%0,"):reverse():gsub("^(-?),", "%1"))
end

---@param value number
---@return string
function layout.number(value)
  return (value % 1 == 0 or math.abs(value) >= 1000) and math.abs(value) < 1e15 and layout.count(value)
    or ("%.4g"):format(value)
end

---@param value number
---@return string
function layout.rate(value) return value > 0 and value < 10 and ("%.1f"):format(value) or layout.count(value) end

---@param value number
---@param units [number, string][] largest first
---@return string
local function in_units(value, units)
  local place = 1
  while place < #units and value < units[place][1] do
    place = place + 1
  end
  local scaled = value / units[place][1]
  return (scaled < 10 and "%.1f%s" or "%.0f%s"):format(scaled, units[place][2])
end

local TIMES = { { 86400, "d" }, { 3600, "h" }, { 60, "m" }, { 1, "s" }, { 1e-3, "ms" }, { 1e-6, "us" } }
local SIZES = { { 2 ^ 30, "GB" }, { 2 ^ 20, "MB" }, { 2 ^ 10, "KB" } }

---@param seconds number
---@return string
function layout.time(seconds) return in_units(seconds, TIMES) end

---@param size number
---@return string
function layout.bytes(size) return in_units(size, SIZES) end

---@param text string
---@return integer
local function width_of(text) return select(2, text:gsub("[^\128-\191]", "")) end

---@param text string
---@param width integer
---@return string
function layout.clip(text, width)
  local size, used = 0, 0
  for character in text:gmatch "[^\128-\191][\128-\191]*" do
    if used == width then break end
    size, used = size + #character, used + 1
  end
  return text:sub(1, size)
end

---@param rows string[][] the first has the headings
---@param texts integer how many columns, from the first, hold text and so stand to the left
---@param width? number to which the first column gives way
---@return string[] lines
function layout.table(rows, texts, width)
  local widths, lines, others = {}, {}, 0
  for _, row in ipairs(rows) do
    for index, text in ipairs(row) do
      row[index] = console.harmless(text, true)
      widths[index] = math.max(widths[index] or 0, #row > 1 and width_of(row[index]) or 0)
    end
  end
  for index = 2, #widths do
    others = others + widths[index] + 2
  end
  widths[1] = math.min(widths[1], math.max((width or math.huge) - others, #rows[1][1]))
  for number, row in ipairs(rows) do
    for index, text in ipairs(#row > 1 and row or {}) do
      if width_of(text) > widths[index] then text = layout.clip(text, widths[index] - 1) .. "~" end
      local padding = (" "):rep(widths[index] - width_of(text))
      row[index] = index <= texts and text .. padding or padding .. text
    end
    lines[number] = table.concat(row, "  "):gsub(" +$", "")
  end
  return lines
end

return layout
