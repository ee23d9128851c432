-- `eddy top`
local Link = require "eddy.cli.console.link"
local clock = require "eddy.runtime.clock"
local console = require "eddy.cli.console"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local invocation = require "eddy.runtime.invocation"
local layout = require "eddy.cli.console.layout"
local options = require "eddy.base.options"
local sections = require "eddy.cli.console.sections"
local summary = require "eddy.cli.console.summary"
local C = require("eddy.base.host").bind()

local OWN_SCREEN, USUAL_SCREEN = "\27[?1049h\27[?25l", "\27[?25h\27[?1049l"
local HOME, CLEAR_REST_OF_LINE, CLEAR_REST = "\27[H", "\27[K", "\27[J"
local FIRST_INTERVAL_MS, STDIN = 250, 0

---@param link eddy.HostLink
---@return table
local function sample(link)
  local stats = summary.fetch(link)
  stats.busiest = link:ask({ op = "busiest" }).actors
  return stats
end

---@param stats table
---@param before table
---@param height? integer
---@param width? integer
---@return string[]
local function page(stats, before, height, width)
  local all = sections.all_groups(stats, before)
  table.insert(all, #all, sections.actors(stats.busiest, true))
  return sections.page(all, stats, before, height, width)
end

---@param stats table
---@param before table
local function draw(stats, before)
  local height, width = console.size()
  local lines = { unpack(page(stats, before, height, width - 1), 1, height) }
  for index, line in ipairs(lines) do
    lines[index] = layout.clip(line, width - 1) .. CLEAR_REST_OF_LINE
  end
  console.write(HOME .. table.concat(lines, "\n") .. CLEAR_REST)
end

local key = ffi.new "char[1]"

---@param link eddy.HostLink
---@param delay_ms number
---@param redraw? fun() given if it has the screen and the keys
local function pause(link, delay_ms, redraw)
  local deadline = clock.real() + delay_ms
  repeat
    local _, event = link:receive(deadline - clock.real(), redraw ~= nil)
    local quits = event == "keys" and (C.terminal_read(STDIN, key, 1) == 0 or ffi.string(key, 1):find "[qQ\4]")
    if quits or event == "interrupt" then console.quit(C.EXIT_DONE) end
    if event == "closed" then console.quit(C.EXIT_DONE, "the host has ended") end
    if event == "resize" and redraw then redraw() end
  until event == "timeout"
end

---@param link eddy.HostLink
---@param interval_ms number
local function watch(link, interval_ms)
  local stats, delay_ms = sample(link), math.min(interval_ms, FIRST_INTERVAL_MS)
  local before = stats
  local function redraw()
    -- After Ctrl-Z the shell has set its own modes.
    C.terminal_set_keywise(true)
    draw(stats, before)
  end
  while true do
    pause(link, delay_ms, redraw)
    before, stats, delay_ms = stats, sample(link), interval_ms
    draw(stats, before)
  end
end

return console.command(function()
  local interval_ms = invocation.checked("interval", options.interval, "1s")
  local link = Link.open()
  if not console.is_interactive then
    local before = sample(link)
    pause(link, interval_ms)
    return console.write(table.concat(page(sample(link), before), "\n") .. "\n")
  end
  C.terminal_set_keywise(true)
  console.write(OWN_SCREEN)
  local _, ending = xpcall(watch, errors.capture, link, interval_ms)
  C.terminal_set_keywise(false)
  console.write(USUAL_SCREEN)
  error(ending)
end)
