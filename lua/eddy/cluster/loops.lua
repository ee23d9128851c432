-- Under `--cluster`, a loop with a key or a rule becomes two:
--
--   from ──> its intake: map, key ──> the partition's inbox ──> the loop, in its owner ──> to
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local field = require "eddy.value.field"
local json = require "eddy.json"
local outbox = require "eddy.cluster.outbox"
local store = require "eddy.store.state"

local loops = {}

---Sources' names, fit for JSON.
---@type table<string, string>
local readable = setmetatable({}, {
  __index = function(known, name) return rawset(known, name, require("eddy.base.bytes").readable(name))[name] end,
})

---Where a partitioned loop keeps its events, in words.
---@type table<eddy.LoopSettings, string>
local divisions = setmetatable({}, { __mode = "k" })

---What decides an event's partition. The loop's rules and its `key` must agree on it, or else all go to one.
---@param name string
---@param options eddy.LoopSettings
---@return (fun(event: any): any)? key_of nil if the loop needs no partitions
---@return boolean? is_undivided all go to one
local function partition_key(name, options)
  local key, key_of = options.key, options.key and field.reader(options.key)
  for _, script in ipairs(options.script) do
    if type(script) == "table" and script.key_of then
      if not script.key or key and key ~= script.key then
        return function() return name end, true
      end
      key, key_of = script.key, key_of or script.key_of
    end
  end
  return key_of
    and function(event)
      local found = key_of(event)
      if found == nil then return name end
      return field.check_key(found, key --[[@as eddy.Field]])
    end
end

---@param key_of fun(event: any): any
---@return fun(event: any): table line
local function addresser(key_of)
  return function(event)
    local batch, index = fiber.current.context:event()
    return {
      outbox.TAG,
      store.partition_of(key_of(event)),
      readable[batch.source],
      batch:id(index),
      batch.series or false,
      batch.unit or false,
      batch.input.defaults and batch.input.defaults.failed or false,
      event == nil and json.null or event,
    }
  end
end

---@param name string
---@return string # what the intake is declared as
local function intake_name(name) return name .. "/intake" end

---@param name string
---@return boolean
local function is_input_over(name)
  local intake = declarations.find("loop", intake_name(name))
  return intake ~= nil and intake:is_spent()
end

---@param name string
---@param options eddy.LoopSettings
---@param declare fun(name: string, options: eddy.LoopSettings): eddy.Loop
---@return eddy.Loop
function loops.declare(name, options, declare)
  local key_of, is_undivided = partition_key(name, options)
  if not key_of then return declare(name, options) end
  divisions[options] = is_undivided and "in one partition" or "in partitions by key"
  local intake = declare(intake_name(name), {
    from = options.from,
    reads_for = name,
    map = options.map,
    where = options.where,
    fields = options.fields,
    -- One that fails is then tried again in place, and not after later ones.
    key = key_of,
    script = { addresser(key_of) },
    to = outbox.target(name, options.to),
    failed = options.failed,
    on_failure = options.on_failure,
    readers = options.readers,
    timeout = options.timeout,
    time_limit = options.time_limit,
    attempts = options.attempts,
    autostart = options.autostart,
  })
  options.intake, options.map, options.autostart, options.where, options.fields = intake, nil, nil, nil, nil
  options.new_operator = function(port) return require("eddy.cluster.stations").new(port) end
  options.from = require("eddy.cluster.feed").source(name, function() return is_input_over(name) end)
  return declare(name, options)
end

---Refuses a reload that would leave a loop's instances, or the events in its inboxes, where no event reaches them.
---@param fresh eddy.Loop
---@param live eddy.Loop one that is partitioned
function loops.check_reload(fresh, live)
  local before, after = divisions[live.plan.options], divisions[fresh.plan.options] or "in no partition"
  if not before or before == after then return end
  local text = "%s keeps its events %s, and its new keys would have them %s; in a cluster that takes a restart"
  errors.raise("invalid", text, live.what, before, after)
end

return loops
