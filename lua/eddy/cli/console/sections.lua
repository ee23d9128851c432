-- The tables of `eddy ps`, `stats` and `top`. Given an earlier summary too, they show rates in the place of totals.
local json = require "eddy.json"
local layout = require "eddy.cli.console.layout"
local summary = require "eddy.cli.console.summary"

local sections = {}

---@class eddy.Section
---@field rows string[][] the first has the headings
---@field texts integer how many of the columns hold text

---What a column is given: one thing's figures, and if there are earlier ones, those and the seconds since.
---@alias eddy.ColumnText fun(now: table, before: table?, seconds: number): string
---@alias eddy.Column { heading: string, text: eddy.ColumnText, total?: string }

---@param heading string
---@param field string
---@return eddy.Column
local function total(heading, field)
  local function text(now, before, seconds)
    return before and layout.rate(((now[field] or 0) - (before[field] or 0)) / seconds) or layout.count(now[field] or 0)
  end
  return { heading = heading, text = text, total = field }
end

---@param heading string
---@param field string
---@param format? fun(value: any): string
---@return eddy.Column
local function level(heading, field, format)
  return {
    heading = heading,
    text = function(now) return now[field] and (format or layout.count)(now[field]) or "-" end,
  }
end

---@param field "p50"|"p99"
---@return eddy.Column
local function latency(field)
  local function text(now, before)
    local seconds = now.latency_seconds and summary.since(now.latency_seconds, before and before.latency_seconds)[field]
    return seconds and layout.time(seconds) or "-"
  end
  return { heading = field:upper(), text = text }
end

---@type eddy.ColumnText
local function busy(now, before, seconds)
  if not before then return layout.time(now.busy_seconds) end
  return ("%.0f%%"):format(math.min(100 * (now.busy_seconds - (before.busy_seconds or 0)) / seconds, 100))
end

---@type table<string, { heading: string, texts?: integer, [integer]: eddy.Column }>
local COLUMNS = {
  loops = {
    heading = "LOOP",
    texts = 2,
    level("STATE", "started", function(started) return started == 1 and "started" or "stopped" end),
    total("EVENTS", "events"),
    total("RESULTS", "results"),
    total("FAILED", "failures"),
    level("OPEN", "in_progress"),
    latency "p50",
    latency "p99",
  },
  queues = {
    heading = "QUEUE",
    level("READY", "ready"),
    level("DELAYED", "delayed"),
    level("LEASED", "leased"),
    level("POISON", "poison"),
  },
  rules = {
    heading = "RULE",
    level("INSTANCES", "instances"),
    level("PARKED", "parked"),
    total("STARTS", "starts"),
    total("FAILED", "failures"),
  },
  windows = { heading = "WINDOW", level("OPEN", "open"), total("ROWS", "rows"), total("FAILED", "failures") },
  channels = { heading = "CHANNEL", total("PUBLISHED", "published") },
  subscribers = { heading = "SUBSCRIBER", total("CONSUMED", "consumed"), total("FAILED", "failures") },
  behaviours = {
    heading = "BEHAVIOUR",
    level("ACTORS", "actors"),
    total("MESSAGES", "messages"),
    total("FAILED", "failures"),
    level("QUEUED", "queued_messages"),
  },
  cells = {
    heading = "CELL",
    texts = 2,
    level("SCHEDULER", "scheduler", tostring),
    { heading = "BUSY", text = busy },
    level("MEMORY", "memory_bytes", layout.bytes),
  },
}

---@param things table<string, table>
---@param earlier? table<string, table>
---@param columns eddy.Column[]
---@return string[] # in order; or with `earlier`, the busiest first
local function names_in(things, earlier, columns)
  local names, growth, field = json.keys(things), {}, "busy_seconds"
  for index = #columns, 1, -1 do
    field = columns[index].total or field
  end
  for _, name in ipairs(names) do
    growth[name] = earlier and (things[name][field] or 0) - (earlier[name] and earlier[name][field] or 0) or 0
  end
  table.sort(names, function(one, other)
    if growth[one] ~= growth[other] then return growth[one] > growth[other] end
    return ("%8s"):format(one:match "^%d+$" or "") .. one < ("%8s"):format(other:match "^%d+$" or "") .. other
  end)
  return names
end

---@param group string
---@param stats table
---@param before? table
---@return eddy.Section
function sections.group(group, stats, before)
  local columns, earlier = COLUMNS[group], before and before[group]
  local seconds = before and math.max(stats.uptime_ms - before.uptime_ms, 1) / 1000 or 0
  local rows = { { columns.heading } }
  for index, column in ipairs(columns) do
    rows[1][index + 1] = column.heading .. (before and column.total and "/S" or "")
  end
  for number, name in ipairs(names_in(stats[group], earlier, columns)) do
    rows[number + 1] = { name }
    for index, column in ipairs(columns) do
      rows[number + 1][index + 1] = column.text(stats[group][name], earlier and (earlier[name] or {}), seconds)
    end
  end
  return { rows = rows, texts = columns.texts or 1 }
end

---The inputs that hold other inputs' events back.
---@param stats table
---@return eddy.Section
function sections.awaited(stats)
  local rows = { { "LOOP", "WAITING FOR", "SINCE" } }
  for number, wait in ipairs(stats.awaited) do
    rows[number + 1] = { wait.loop, wait.input, layout.time(wait.seconds) }
  end
  return { rows = rows, texts = 2 }
end

---@param stats table
---@param before? table
---@return eddy.Section[]
function sections.all_groups(stats, before)
  local all = {}
  for index, group in ipairs { "loops", "queues", "rules", "windows", "channels", "subscribers", "behaviours", "cells" } do
    all[index] = sections.group(group, stats, before)
  end
  table.insert(all, 2, sections.awaited(stats))
  return all
end

---@param actors table[] as the host lists them
---@param with_rates? boolean
---@return eddy.Section
function sections.actors(actors, with_rates)
  local rows = { { "ACTOR", "BEHAVIOUR", "CELL", "QUEUED", with_rates and "MESSAGES/S" or nil } }
  for index, actor in ipairs(actors) do
    local rate = with_rates and (actor.rate and layout.rate(actor.rate) or "-") or nil
    rows[index + 1] = actor.more
        and { ("%s/... %s more"):format(actor.path, layout.count(actor.more)), actor.behaviour }
      or { actor.path, actor.behaviour, tostring(actor.cell), layout.count(actor.queued), rate }
  end
  return { rows = rows, texts = 2 }
end

---@param value number|eddy.HistogramSummary
---@return string
local function metric_text(value)
  if type(value) == "number" then return layout.number(value) end
  if type(value) ~= "table" or not value.p50 then return "-" end
  return ("count %s, p50 %s, p99 %s"):format(
    layout.count(value.count),
    layout.number(value.p50),
    layout.number(value.p99)
  )
end

---The user's own metrics, and dead letters.
---@param stats table
---@return eddy.Section
function sections.metrics(stats)
  local rows = { { "METRIC", "VALUE" } }
  for _, reason in ipairs(json.keys(stats.dead_letters)) do
    rows[#rows + 1] = { ("dead letters (%s)"):format(reason), layout.count(stats.dead_letters[reason]) }
  end
  for _, name in ipairs(json.keys(stats.metrics)) do
    for _, series in ipairs(stats.metrics[name]) do
      local labels = next(series.labels) and " " .. json.encode(series.labels) or ""
      rows[#rows + 1] = { name .. labels, metric_text(series.value) }
    end
  end
  return { rows = rows, texts = 2 }
end

---@param stuck { cell: integer, handler: string, ms: number }
---@return string
function sections.stuck(stuck)
  return ("cell %d has been stuck in %s for %s"):format(stuck.cell, stuck.handler, layout.time(stuck.ms / 1000))
end

---@param stats table
---@param before? table
---@return string[]
local function heading(stats, before)
  local cpu = before
    and (stats.cpu_seconds - before.cpu_seconds) * 1e5 / math.max(stats.uptime_ms - before.uptime_ms, 1)
  local lines = {
    ("%s  pid %d  up %s  cpu %s  memory %s"):format(
      stats.app,
      stats.pid,
      layout.time(stats.uptime_ms / 1000),
      cpu and ("%.0f%%"):format(cpu) or layout.time(stats.cpu_seconds),
      layout.bytes(stats.memory_bytes)
    ),
  }
  for index, stuck in ipairs(stats.stuck) do
    lines[index + 1] = sections.stuck(stuck)
  end
  for index, line in ipairs(lines) do
    lines[index] = require("eddy.cli.console").harmless(line, true)
  end
  return lines
end

---Cuts the longest sections short until all fit.
---@param shown eddy.Section[]
---@param height number
local function fit(shown, height)
  local most = 0
  for _, section in ipairs(shown) do
    most = math.max(most, #section.rows)
  end
  local function needed()
    local sum = 0
    for _, section in ipairs(shown) do
      sum = sum + 1 + math.min(#section.rows, most)
    end
    return sum
  end
  while most > 2 and needed() > height do
    most = most - 1
  end
  for _, section in ipairs(shown) do
    if #section.rows > most then
      local rows = table.move(section.rows, 1, most, 1, {})
      if most > 2 then rows[most] = { ("... %s more"):format(layout.count(#section.rows - most + 1)) } end
      section.rows = rows
    end
  end
end

---@param all eddy.Section[] those with no rows are left out
---@param stats table
---@param before? table
---@param height? number
---@param width? number
---@return string[] lines
function sections.page(all, stats, before, height, width)
  local lines, shown = heading(stats, before), {}
  for _, section in ipairs(all) do
    if #section.rows > 1 then shown[#shown + 1] = section end
  end
  if height then fit(shown, height - #lines) end
  for _, section in ipairs(shown) do
    local text = layout.table(section.rows, section.texts, width)
    lines[#lines + 1] = ""
    table.move(text, 1, #text, #lines + 1, lines)
  end
  return lines
end

return sections
