-- Logs errors without flooding: one traceback for each place in the code, then a line each, then only counts.
local clock = require "eddy.runtime.clock"
local lifecycle = require "eddy.runtime.lifecycle"
local log = require "eddy.runtime.log"

local report = {}

local WINDOW_MS = 10000
-- Lines a window: with one message (numbers aside), from one place, and from all places.
local MOST_EQUAL, MOST_FROM_PLACE, MOST_IN_ALL = 20, 100, 1000
local MOST_TRACED, LONGEST_BYTES = 1000, 8192

---@class eddy.ReportGroup
---@field log fun(message: string)
---@field lines integer
---@field by_message table<string, integer>
---@field held integer
---@field subject? string of the last that was held
---@field err? eddy.Error

---@type table<string, boolean>
local traced, traced_count = {}, 0
---@type table<string, eddy.ReportGroup>, eddy.ReportGroup[]
local groups, in_order, lines = {}, {}, 0
---@type eddy.Alarm?
local window

---@param subject string
---@param err eddy.Error
---@return string
local function text_of(subject, err)
  local text = subject .. ": " .. (err.kind == "failed" and tostring(err):sub(#"failed: " + 1) or tostring(err))
  if #text > LONGEST_BYTES then text = ("%s... (%d bytes in all)"):format(text:sub(1, LONGEST_BYTES), #text) end
  return text
end

local function close_window()
  for _, group in ipairs(in_order) do
    if group.held > 0 then
      group.log(
        ("%d more like this were not shown; the last: %s"):format(group.held, text_of(group.subject, group.err))
      )
    end
  end
  groups, in_order, lines, window = {}, {}, 0, nil
end

lifecycle.on("exit", function()
  if window then clock.clear(window) end
  close_window()
end)

---@param place string
---@return boolean
local function is_first_from(place)
  if traced[place] then return false end
  if traced_count == MOST_TRACED then
    traced, traced_count = {}, 0
  end
  traced[place], traced_count = true, traced_count + 1
  return true
end

-- Errors come in floods of one message, so the last one's pattern is kept.
local last_message, last_pattern = "", ""

---@param subject string what went wrong, such as 'loop "orders": event at line 3 failed'
---@param err eddy.Error
---@param level? "warn"|"error" default: "error"
function report.error(subject, err, level)
  local message = tostring(err.message):sub(1, 200)
  local pattern = message == last_message and last_pattern or message:gsub("%d+", "#")
  last_message, last_pattern = message, pattern
  local place = err.kind .. (err.traceback ~= "" and err.traceback or pattern)
  window = window or clock.alarm(WINDOW_MS, close_window, nil, true)
  if lines >= MOST_IN_ALL and not groups[place] then place = "" end
  local group = groups[place]
  if not group then
    group = { log = log[level or "error"], lines = 0, by_message = {}, held = 0 }
    groups[place], in_order[#in_order + 1] = group, group
  end
  local equal = group.by_message[pattern] or 0
  if equal >= MOST_EQUAL or group.lines >= MOST_FROM_PLACE or lines >= MOST_IN_ALL then
    group.held, group.subject, group.err = group.held + 1, subject, err
    return
  end
  group.by_message[pattern], group.lines, lines = equal + 1, group.lines + 1, lines + 1
  log[level or "error"](text_of(subject, err), nil, is_first_from(place) and err.traceback or nil)
end

return report
