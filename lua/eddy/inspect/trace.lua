-- `eddy trace`, in one cell. No hot path asks whether it is traced: a trace wraps the functions that it cares about,
-- and puts them back when it ends.
--
-- The client repeats its request, which wraps what a reload or a new cell has brought since.
local cell = require "eddy.runtime.cell"
local clock = require "eddy.runtime.clock"
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local json = require "eddy.json"
local options = require "eddy.base.options"
local show = require "eddy.inspect.show"

local trace = {}

local MOST_A_SECOND, LONGEST_TEXT = 1000, 2000
local KINDS = { "loop", "rule", "behaviour", "channel" }

---@class eddy.Tracer
---@field client eddy.ControlClient
---@field name string
---@field allowance integer how many more records it may send before `renewed_at`
---@field renewed_at number
---@field skipped integer
---@field is_found? boolean
---@field places table<eddy.Job, string> of the events whose beginning it has recorded
local Tracer = {}
Tracer.__index = Tracer

---@type table<eddy.ControlClient, eddy.Tracer>
local tracers = {}
---@type { holder: table, name: any, own: any, wrapper: function|false }[]
local wrappings = {}

---@param holder table
---@param name any
---@param wrap fun(original: function): function|false
local function wrap_in(holder, name, wrap)
  local wrapping = { holder = holder, name = name, own = rawget(holder, name), wrapper = wrap(holder[name]) }
  wrappings[#wrappings + 1], holder[name] = wrapping, wrapping.wrapper
end

local function unwrap_all()
  for index = #wrappings, 1, -1 do
    local wrapping = table.remove(wrappings, index)
    if rawget(wrapping.holder, wrapping.name) == wrapping.wrapper then wrapping.holder[wrapping.name] = wrapping.own end
  end
end

---Whether to make a record, which a busy app would otherwise spend its time on.
---@return boolean
function Tracer:admits()
  if self.allowance == 0 and clock.real() >= self.renewed_at then
    self.allowance, self.renewed_at = MOST_A_SECOND, clock.real() + 1000
  end
  if self.allowance == 0 then self.skipped = self.skipped + 1 end
  if self.allowance == 0 then return false end
  self.allowance = self.allowance - 1
  return true
end

---@param value any
---@return string
local function text_of(value)
  if errors.is(value) then return tostring(value) end
  local ok, text = pcall(json.encode, value)
  if not ok then
    ok, text = pcall(show, value)
  end
  return ok and text or "?"
end

---@param subject string
---@param verb string
---@param ... any
function Tracer:record(subject, verb, ...)
  local texts = {}
  for index = 1, select("#", ...) do
    texts[index] = text_of((select(index, ...)))
  end
  self:record_text(subject, verb, table.concat(texts, ", "))
end

---@param subject string
---@param verb string
---@param text string
function Tracer:record_text(subject, verb, text)
  if #text > LONGEST_TEXT then text = text:sub(1, LONGEST_TEXT):gsub("[\192-\255][\128-\191]*$", "") .. "..." end
  local record = { time = clock.now(), cell = cell.id, subject = subject, verb = verb, text = text }
  if not self.client:send(record, true) then self.skipped = self.skipped + 1 end
end

---@param loop eddy.Loop
function Tracer:loop(loop)
  local meter, places = loop.meter, self.places
  meter.next_timed = 0
  wrap_in(meter, "begin", function(begin)
    return function(_, job)
      local began_ms = begin(meter, job)
      meter.next_timed, places[job] = 0, self:admits() and loop.name .. ": " .. job:place() or nil
      if places[job] and not job.broken then self:record(places[job], "event", job.event) end
      return began_ms
    end
  end)
  wrap_in(meter, "finish", function(finish)
    return function(_, job)
      local place = places[job]
      places[job] = nil
      if place and job.err then
        self:record(place, job.delay_ms and "deferred" or "failed", job.err)
      elseif place and job.results then
        self:record_text(place, "done", (job.results:tostring():sub(1, -2):gsub("\n", ", ")))
      elseif place then
        self:record(place, "done", unpack { job.value })
      end
      return finish(meter, job)
    end
  end)
end

---@param rule eddy.Rule
function Tracer:rule(rule)
  local instance, Start = require "eddy.rule.instance", require "eddy.rule.start"
  local OUTCOMES = require("eddy.rule.calls").OUTCOMES
  ---@param start eddy.Start
  local function note(start, verb, ...)
    if start.rule_state.rule ~= rule or not self:admits() then return end
    local source = start.rule_state.sink.sources[start.source]
    self:record(
      rule.name .. ": " .. require("eddy.stream.contract").place(source.name, source.unit, start.id),
      verb,
      ...
    )
  end
  -- The start of a dormant instance would be shown only at its outcome. A reload brings another opening.
  wrap_in(getmetatable(rule), "find_opening", function(find)
    return function(asked)
      local opening = find(asked)
      if opening and asked == rule then wrap_in(opening, 1, function() return false end) end
      return opening
    end
  end)
  rule:find_opening()
  wrap_in(instance, "register", function(enrol)
    return function(enrolled, engine, slot, start)
      enrol(enrolled, engine, slot, start)
      if instance.woken ~= enrolled then note(start, "starts", start.event) end
    end
  end)
  wrap_in(instance, "wake", function(wake)
    return function(woken, outcome, events)
      wake(woken, outcome, events)
      note(woken.start, OUTCOMES[outcome] or "tests", unpack { events })
    end
  end)
  wrap_in(instance, "unregister", function(remove)
    return function(removed, is_dropped)
      note(removed.start, "ends")
      return remove(removed, is_dropped)
    end
  end)
  for method, verb in pairs { emit = "result", fail = "failed" } do
    wrap_in(Start, method, function(original)
      return function(start, value)
        if value ~= nil then note(start, verb, value) end
        return original(start, value)
      end
    end)
  end
end

---@param behaviour eddy.Behaviour
---@param only? eddy.Ref
function Tracer:behaviour(behaviour, only)
  local function path_if_wanted(ref) return (not only or only == ref) and self:admits() and ref:path() end
  local function answered(path, ...)
    if path and (... ~= nil or select("#", ...) > 1) then self:record(path, "returns", ...) end
    return ...
  end
  local function traced(handler, ...)
    local named = { ... }
    return function(state, ...)
      local path = path_if_wanted(require("eddy.actor").self())
      if path and #named == 0 then self:record(path, "message", ...) end
      if path and #named > 0 then self:record(path, "message", named[1], ...) end
      return answered(path, handler(state, ...))
    end
  end
  for first in pairs(behaviour.on) do
    wrap_in(behaviour.on, first, function(handler) return traced(handler, first) end)
  end
  wrap_in(behaviour, "fall_back", traced)
  wrap_in(require "eddy.actor.runner", "on_failure", function(on_failure)
    return function(turn, err)
      local path = require("eddy.actor.registry").behaviour_of(turn.actor) == behaviour and path_if_wanted(turn.actor)
      if path then self:record(path, "failed", err) end
      return on_failure(turn, err)
    end
  end)
end

---A channel's calls, as each subscriber gets them.
---@param channel eddy.Channel
function Tracer:channel(channel)
  for name in pairs(channel.named) do
    self:behaviour(declarations.find("behaviour", channel.name .. ":" .. name))
  end
end

---@return boolean found
function Tracer:wrap()
  local found = false
  if self.name:find "^/" then
    local ref = require("eddy.actor").find(self.name)
    local is_here = ref and require("eddy.actor.birth").find(ref) and ref.cell == cell.id
    if ref and is_here then self:behaviour(require("eddy.actor.registry").behaviour_of(ref), ref) end
    found = ref ~= nil
  end
  for _, kind in ipairs(KINDS) do
    local declared = declarations.find(kind, self.name)
    if declared then self[kind](self, declared) end
    found = found or declared ~= nil
  end
  return found
end

local function wrap_anew()
  unwrap_all()
  for _, tracer in pairs(tracers) do
    tracer.is_found = tracer:wrap()
  end
end

---@param name string
local function refuse(name)
  local known = {}
  for _, kind in ipairs(KINDS) do
    for other in pairs(declarations.all(kind)) do
      known[other] = true
    end
  end
  local hint = name:find "^/" and "" or options.suggestion(name, known)
  errors.raise("invalid", "no loop, rule, behaviour, channel or live actor is called %s%s", errors.show(name), hint)
end

---@param client eddy.ControlClient
---@param name string
---@return { skipped: integer }? # how many records have not been sent since the last call
function trace.follow(client, name)
  local is_new = not tracers[client]
  local fields = { client = client, name = name, allowance = 0, renewed_at = 0, skipped = 0, places = {} }
  local tracer = tracers[client] or setmetatable(fields, Tracer)
  tracers[client] = tracer
  client:stay()
  function client.on_leave()
    tracers[client] = nil
    wrap_anew()
    -- Compiled code has grown branches for the wrappers.
    jit.flush()
  end
  wrap_anew()
  if is_new and cell.is_main and not tracer.is_found then refuse(name) end
  local skipped = tracer.skipped
  tracer.skipped = 0
  return { skipped = skipped, cell = cell.id }
end

return trace
