-- `eddy instances`, `cancel`, `resume` and `migrate`
local Link = require "eddy.cli.console.link"
local console = require "eddy.cli.console"
local errors = require "eddy.base.errors"
local invocation = require "eddy.runtime.invocation"
local json = require "eddy.json"
local layout = require "eddy.cli.console.layout"
local options = require "eddy.base.options"
local C = require("eddy.base.host").bind()

local USUAL_LIMIT = 100

local wants_json = invocation.value "json" ~= nil

---@param request table
---@return table reply
local function ask(request)
  local readable = require("eddy.base.bytes").readable
  request.op, request.action, request.rule = "workflow", invocation.command, readable(invocation.subject)
  request.key = invocation.object and readable(invocation.object)
  local link = Link.open()
  link:ask { op = "host" }
  local reply = link:ask(request, true)
  if not reply.error then return reply end
  local text, is_usage = reply.error:gsub("^invalid: ", "")
  return console.quit(is_usage > 0 and C.EXIT_USAGE or C.EXIT_FAILED, "%s", text)
end

---@param value any
---@return string
local function shown(value)
  return value == nil and "-" or console.harmless(type(value) == "string" and value or json.encode(value), true)
end

---@param time? number
---@return string
local function shown_time(time)
  local ok, text = pcall(require("eddy.time").format, time and math.floor(time / 1000) * 1000)
  return time and ok and text or shown(time)
end

---@param rows string[][]
local function write_table(rows) console.write(table.concat(layout.table(rows, #rows[1]), "\n") .. "\n") end

local COMMANDS = {}

function COMMANDS.instances()
  local limit = invocation.checked("limit", options.count, not wants_json and USUAL_LIMIT or nil)
  local found = ask({ limit = limit, state = invocation.value "state" }).rows
  local rows = { { "KEY", "STATE", "STEP", "SINCE", "DEADLINE", "ERROR" } }
  for _, row in ipairs(found) do
    if wants_json then console.write(json.encode(row) .. "\n") end
    rows[#rows + 1] =
      { shown(row.key), row.state, shown(row.step), shown_time(row.since), shown_time(row.deadline), shown(row.error) }
  end
  if wants_json then return end
  write_table(rows)
  if #found == limit then console.say(("these are the first %d; --limit shows more"):format(limit)) end
end

---@param verb string
---@param count integer
local function report(verb, count)
  console.write(
    (wants_json and json.encode { [verb] = count } or verb .. " " .. errors.count(count, "instance")) .. "\n"
  )
end

function COMMANDS.cancel() report("cancelled", ask({}).count) end

function COMMANDS.resume() report("resumed", ask({ again = invocation.value "again" ~= nil }).count) end

function COMMANDS.migrate()
  local only_checks = invocation.value "check" ~= nil
  local reply, rows = ask { check = only_checks }, { { "KEY", "STAYS ON ITS OWN CODE, SINCE" } }
  if wants_json then
    return console.write(json.encode { migrated = reply.count, left = reply.rows, check = only_checks } .. "\n")
  end
  report(only_checks and "would migrate" or "migrated", reply.count)
  for _, row in ipairs(reply.rows) do
    rows[#rows + 1] = { shown(row.key), shown(row.reason) }
  end
  if rows[2] then write_table(rows) end
end

return console.command(COMMANDS[invocation.command])
