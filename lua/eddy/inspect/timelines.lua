-- A rule's instances as the inspector's page shows them, and what it does to them.
local control = require "eddy.rule.workflow.control"
local declarations = require "eddy.runtime.declarations"
local json = require "eddy.json"
local redact = require "eddy.inspect.redact"
local shown = require "eddy.inspect.shown"
local snapshot = require "eddy.runtime.snapshot"

local timelines = {}

local MOST_LISTED, MOST_TIMELINES, MOST_ENTRIES, LINES_AROUND = 50, 10, 100, 7

---The page names a listed key in JSON, and any other as it was typed.
---@param request eddy.KeyedRequest
---@return any
local function key_of(request)
  local is_json, decoded = pcall(json.decode, request.key)
  if is_json and type(decoded) == "string" then return decoded end
  return control.key_of_text(request.name, request.key)
end

---@param instance table
---@return table
local function summary_of(instance)
  return {
    key = instance.key ~= nil and redact(shown.text_of(instance.key)) or nil,
    state = instance.state,
    step = instance.step and shown.excerpt(instance.step),
    since = instance.since,
    deadline = instance.deadline,
  }
end

---@param request { name: string, state?: string }
---@return { instances: table[] }
function timelines.list(request)
  local instances = control.instances(request.name, nil, { limit = MOST_LISTED, state = request.state })
  for index, instance in ipairs(instances) do
    instances[index] = summary_of(instance)
  end
  return { instances = instances }
end

---Only a durable instance keeps its whole past. Of another, the events of its present wait are known.
---@param instance table
---@return table[] entries the first and the latest
---@return integer left_out
local function history_of(instance)
  local all, entries = instance.history or {}, {}
  if not all[1] then
    all[1] = { kind = "event", event = instance.event }
    for index, event in ipairs(instance.events or {}) do
      all[index + 1] = { kind = "event", event = event }
    end
  end
  for index, entry in ipairs(all) do
    if index == 1 or index > #all - MOST_ENTRIES then
      local name, event = entry.name and shown.excerpt(entry.name), entry.event ~= nil and shown.value(entry.event)
      entries[#entries + 1] = { kind = entry.kind, time = entry.time, name = name, event = event or nil }
    end
  end
  return entries, #all - #entries
end

---@param text string
---@param line integer
---@return { number: integer, text: string }[]
local function lines_around(text, line)
  local lines, number = {}, 0
  for each in (text:gsub("\n$", "") .. "\n"):gmatch "([^\n]*)\n" do
    number = number + 1
    if math.abs(number - line) <= LINES_AROUND then
      lines[#lines + 1] = { number = number, text = shown.excerpt(each) }
    end
  end
  return lines
end

---@param name string a rule's
---@param at string a file and line. The file may be only the end of its path
---@return string?
local function present_source(name, at)
  local file = at:match("^(.*):"):gsub("^%.%.%.", "")
  local run = declarations.find("rule", name).script.call
  local path = type(run) == "function" and debug.getinfo(run, "S").source:sub(2) or ""
  return (snapshot.read(path:sub(-#file) == file and path or file))
end

---@param request eddy.KeyedRequest
---@return { instances: table[] }
function timelines.describe(request)
  local instances = control.instances(request.name, key_of(request), { limit = MOST_TIMELINES, history = true })
  for index, instance in ipairs(instances) do
    local timeline = summary_of(instance)
    timeline.history, timeline.left_out = history_of(instance)
    timeline.at, timeline.line = instance.at, instance.at and tonumber(instance.at:match ":(%d+)$")
    -- Only a durable instance keeps the sources that it began with.
    local text = timeline.line and (instance.source or present_source(request.name, instance.at))
    timeline.source = text and lines_around(redact(text), timeline.line)
    timeline.may_be_older = not instance.source and declarations.generation > 1
    timeline.error = instance.error and shown.excerpt(instance.error)
    instances[index] = timeline
  end
  return { instances = instances }
end

---@param request eddy.KeyedRequest
---@return { count: integer }
function timelines.cancel(request) return { count = control.cancel(request.name, key_of(request)) } end

---@param request eddy.KeyedRequest with no key, every parked instance
---@return { count: integer }
function timelines.resume(request) return { count = control.resume(request.name, key_of(request)) } end

return timelines
