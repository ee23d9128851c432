-- `eddy trace`, in one cell. A tracer listens to the hooks of what it follows; the trace_*.lua files say which.
--
-- The client repeats its request, and the tracer then attaches again, to what a reload or a new cell has brought.
local cell = require "eddy.runtime.cell"
local clock = require "eddy.runtime.clock"
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local options = require "eddy.base.options"
local shown = require "eddy.inspect.shown"

local trace = {}

local MOST_A_SECOND = 1000

---@type table<string, fun(tracer: eddy.Tracer, declared: any)>
local KINDS = {
  loop = function(...) require "eddy.inspect.trace_loop"(...) end,
  rule = function(...) require "eddy.inspect.trace_rule"(...) end,
  window = function(...) require "eddy.inspect.trace_window"(...) end,
  join = function(...) require "eddy.inspect.trace_window"(...) end,
  behaviour = function(...) require("eddy.inspect.trace_actor").behaviour(...) end,
  channel = function(...) require("eddy.inspect.trace_actor").channel(...) end,
}

---@class eddy.Tracer
---@field client eddy.ControlClient
---@field name string
---@field allowance integer how many more records it may send before `renewed_at`
---@field renewed_at number
---@field skipped integer
---@field is_found? boolean
---@field state table for a trace_*.lua file to keep things in from one `attach` to the next
---@field undos fun()[]
local Tracer = {}
Tracer.__index = Tracer

---@type table<eddy.ControlClient, eddy.Tracer>
local tracers = {}
---@type eddy.Tracer[]
local attached = {}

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

---@param subject string
---@param verb string
---@param ... any
function Tracer:record(subject, verb, ...)
  local texts = {}
  for index = 1, select("#", ...) do
    texts[index] = shown.text_of((select(index, ...)))
  end
  self:record_text(subject, verb, table.concat(texts, ", "))
end

---@param subject string
---@param verb string
---@param text string
function Tracer:record_text(subject, verb, text)
  subject, text = shown.excerpt(subject), shown.excerpt(text)
  local record = { time = clock.now(), cell = cell.id, subject = subject, verb = verb, text = text }
  if not self.client:send(record, true) then self.skipped = self.skipped + 1 end
end

---@param hook eddy.Hook
---@param listener function
function Tracer:listen(hook, listener) self:on_detach(hook:listen(listener)) end

---@param undo fun()
function Tracer:on_detach(undo) self.undos[#self.undos + 1] = undo end

function Tracer:detach()
  while #self.undos > 0 do
    table.remove(self.undos)()
  end
end

function Tracer:attach()
  self.is_found = self.name:find "^/" and require("eddy.inspect.trace_actor").path(self, self.name) or false
  for kind, attach in pairs(KINDS) do
    local declared = declarations.find(kind, self.name)
    if declared then attach(self, declared) end
    self.is_found = self.is_found or declared ~= nil
  end
end

local function attach_anew()
  for index = #attached, 1, -1 do
    table.remove(attached, index):detach()
  end
  for _, tracer in pairs(tracers) do
    attached[#attached + 1] = tracer
    tracer:attach()
  end
end

---@param name string
local function refuse(name)
  local known = {}
  for kind in pairs(KINDS) do
    for other in pairs(declarations.all(kind)) do
      known[other] = true
    end
  end
  local hint = name:find "^/" and "" or options.suggestion(name, known)
  errors.raise(
    "invalid",
    "no loop, rule, window, behaviour, channel or live actor is called %s%s",
    errors.show(name),
    hint
  )
end

---@param record table as a tracer sends it
---@return string
function trace.line_of(record)
  local time = os.date("%H:%M:%S", record.time / 1000) .. (".%03d"):format(record.time % 1000)
  local text = record.text ~= "" and " " .. record.text or ""
  return require("eddy.base.bytes").printable(("%s  %s  %s%s"):format(time, record.subject, record.verb, text))
end

---For `eddy run --trace`: writes every record to standard error, until the process ends.
---@param name string
function trace.print_all(name)
  local client = { send = function(_, record) return io.stderr:write(trace.line_of(record) .. "\n") end }
  local fields = { client = client, name = name, allowance = math.huge, skipped = 0, state = {}, undos = {} }
  local tracer = setmetatable(fields, Tracer)
  tracer:attach()
  if cell.is_main and not tracer.is_found then refuse(name) end
end

---@param client eddy.ControlClient
---@param name string
---@return { skipped: integer }? # how many records have not been sent since the last call
function trace.follow(client, name)
  local is_new = not tracers[client]
  local fields = { client = client, name = name, allowance = 0, renewed_at = 0, skipped = 0, state = {}, undos = {} }
  local tracer = tracers[client] or setmetatable(fields, Tracer)
  tracers[client] = tracer
  client:stay()
  function client.on_leave()
    tracers[client] = nil
    attach_anew()
    -- Compiled code has grown branches for the listeners.
    jit.flush()
  end
  attach_anew()
  if is_new and cell.is_main and not tracer.is_found then refuse(name) end
  local skipped = tracer.skipped
  tracer.skipped = 0
  return { skipped = skipped, cell = cell.id }
end

return trace
