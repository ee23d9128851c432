-- A loop's options: their checks, and the defaults that the command line gives.
local contract = require "eddy.stream.contract"
local declarations = require "eddy.runtime.declarations"
local destination = require "eddy.stream.destinations"
local errors = require "eddy.base.errors"
local field = require "eddy.value.field"
local invocation = require "eddy.runtime.invocation"
local options = require "eddy.base.options"
local script = require "eddy.loop.script"
local registry = require "eddy.stream.registry"

local settings = {}

---@class eddy.LoopOptions
---@field script function|table a function, or a list of them that each get every event
---@field from? string|eddy.Source|eddy.Loop default: `--from`, else standard input
---@field to? string|table default: `--to`, else standard output
---@field failed? string where the records of failed events go; default: `--failed`
---@field where? eddy.Pattern other events are settled unseen
---@field fields? string[] dotted paths; the script gets only these
---@field route? eddy.Field names each result's route; one that names none goes to `to`
---@field routes? table<string, string|table> an address for each route
---@field batch? { size: integer, wait?: eddy.Duration } the script gets lists of events
---@field rate? string such as "10/s": how many scripts this process begins
---@field map? fun(event: any): any a first step, run once; nil drops the event
---@field concurrency? integer how many scripts run at once; default 1
---@field ordered? boolean false lets results leave as they come
---@field key? eddy.Field events of one key run one at a time, in order
---@field scheduler? string|eddy.Scheduler where scripts run; `concurrency` then defaults to what fills it
---@field readers? integer threads that read and parse
---@field timeout? eddy.Duration|false for each attempt
---@field time_limit? eddy.Duration|false for computing without waiting; default: `--time-limit`
---@field attempts? integer
---@field backoff? eddy.Duration the pause before the second attempt; it doubles
---@field on_success? fun(value: any, ended_at: number)
---@field on_failure? fun(err: eddy.Error, event: any)
---@field autostart? boolean false waits for `:start()`
---@field spin? boolean poll for events rather than sleep

---The same, checked, with durations in milliseconds.
---@class eddy.LoopSettings: eddy.LoopOptions
---@field script any[]
---@field scheduler? string
---@field time_limit? number|false
---@field from eddy.LoopSource
---@field to eddy.Target
---@field has_own_to boolean
---@field failed? eddy.Target
---@field routes? { name: string, target: eddy.Target }[] by name
---@field targets eddy.Target[] every destination that it names
---@field batch? { size: integer, wait: number }
---@field rate? number the time between two starts
---@field is_quiet? boolean failures are expected, and not logged
---@field on_poll? fun(input: eddy.Input, status: eddy.PollStatus) is told how each input answers
---@field intake? eddy.Loop in a cluster, the one that reads the user's source in its place
---@field put_result? fun(lines: string.buffer, value: any) writes a result as a line
---@field reads_for? string the name of the loop whose intake it is

local MOST_READERS, MOST_BATCH_SIZE, DEFAULT_BATCH_WAIT_MS = 64, 1000000, 1000

---@type eddy.Check
local function check_fields(value)
  local is_sound = options.list(value) and #value > 0
  for _, path in ipairs(is_sound and value or {}) do
    is_sound = is_sound and type(path) == "string" and field.check(path)
  end
  return is_sound and { unpack(value) } or nil, "a list of dotted paths"
end

---@type eddy.Check
local function check_routes(value)
  if type(value) ~= "table" then return nil, 'a table such as { refund = "queue:refunds" }' end
  local routes = {}
  for name, address in pairs(value) do
    routes[#routes + 1] = { name = tostring(name), target = destination.resolve(address) }
  end
  -- Every cell must number them alike.
  table.sort(routes, function(one, other) return one.name < other.name end)
  return routes
end

---@type eddy.Check
local function check_batch(value)
  if type(value) ~= "table" or not value.size then return nil, 'a table such as { size = 100, wait = "200ms" }' end
  local checked =
    options.check("batch", value, { size = options.count_up_to(MOST_BATCH_SIZE), wait = options.duration })
  return { size = checked.size, wait = checked.wait or DEFAULT_BATCH_WAIT_MS }
end

local SCHEMA = {
  script = script.check,
  from = registry.source,
  to = destination.resolve,
  failed = destination.resolve,
  where = function(value) return require("eddy.value.pattern").check(value) end,
  fields = check_fields,
  route = field.check,
  routes = check_routes,
  batch = check_batch,
  rate = function(value) return require("eddy.loop.rate").check(value) end,
  map = options.callable,
  concurrency = options.count,
  ordered = options.boolean,
  key = field.check_key_option,
  scheduler = function(value) return require("eddy.runtime.scheduler").check(value) end,
  readers = options.count_up_to(MOST_READERS),
  timeout = options.or_false(options.interval),
  time_limit = require("eddy.runtime.watchdog").check,
  attempts = options.count,
  backoff = options.duration,
  on_success = options.callable,
  on_failure = options.callable,
  autostart = options.boolean,
  spin = options.boolean,
}

local NO_EVENTS = contract.source {
  name = "nothing",
  recipe = "nothing",
  open = function(_, intake) return intake.finish() or {} end,
}

---@return eddy.LoopSource
local function default_source()
  if declarations.immediate then return NO_EVENTS end
  local addresses = invocation.values "from"
  return #addresses > 1 and registry.combine("merge", addresses) or registry.source(addresses[1] or "-")
end

---@param what string
---@param given any
---@return eddy.LoopSettings
function settings.check(what, given)
  local checked = options.check(what, given, SCHEMA)
  if not checked.script then errors.raise("invalid", "%s needs a script", what) end
  for _, name in ipairs { "from", "to" } do
    -- `next` raises for a key that the table has never had, and not for one that was given nil.
    if given[name] == nil and pcall(next, given, name) then
      local others = name == "from" and " or a loop that is declared above, since loops cannot form a circle" or ""
      errors.raise("invalid", "%s: %s is nil; give an address%s, or leave the option out", what, name, others)
    end
  end
  if (checked.route == nil) ~= (checked.routes == nil) then
    errors.raise("invalid", "%s: route names a result's route and routes gives their addresses; it needs both", what)
  end
  if checked.fields then require "eddy.loop.dropped_fields"(what, checked) end
  checked.from, checked.has_own_to = checked.from or default_source(), checked.to ~= nil
  checked.to = checked.to or destination.resolve(invocation.value "to" or "-")
  checked.failed = checked.failed or invocation.value "failed" and destination.resolve(invocation.value "failed")
  return checked
end

---@param checked eddy.LoopSettings
---@return eddy.Target[]
function settings.targets(checked)
  local targets = { checked.to, checked.failed }
  for _, route in ipairs(checked.routes or {}) do
    targets[#targets + 1] = route.target
  end
  return targets
end

---@param loop eddy.Loop
---@return eddy.LoopSource[]
local function leaves_of(loop) return contract.leaves(loop.plan.options.from) end

---How many sources read standard input when the app started.
local first_readers = 0

---@param loops eddy.Loop[]
local function share_standard_input(loops)
  local readers, seen = {}, {}
  for _, loop in ipairs(loops) do
    for _, from in ipairs(leaves_of(loop)) do
      if from.name == "-" then
        if seen[from] then errors.raise("invalid", 'loops that share standard input must each name it, as "-"') end
        ---@cast from eddy.FileSource
        readers[#readers + 1], seen[from] = from, true
        if from.decoder.handle ~= readers[1].decoder.handle then
          errors.raise("invalid", "loops that share standard input must read it in one format")
        end
      end
    end
  end
  if not declarations.is_aside() then
    first_readers = #readers
    if #readers > 1 then require "eddy.stream.tee"(readers) end
  elseif #readers ~= first_readers and math.max(#readers, first_readers) > 1 then
    errors.raise("invalid", "a reload cannot change how many loops share standard input")
  end
end

---Refuses a loop that could not start, or would never end.
---@param loop eddy.Loop
function settings.validate(loop)
  if loop.plan.options.scheduler then require("eddy.runtime.scheduler").resolve(loop.plan.options.scheduler) end
  local loops = declarations.fresh "loop"
  if loop == loops[1] then share_standard_input(loops) end
  for _, from in ipairs(leaves_of(loop)) do
    for _, target in ipairs(loop.plan.options.targets) do
      if from.reads_file and target.path and from.reads_file(target.path) then
        errors.raise("invalid", "%s would read its own output: %s is also its source", loop.what, target.path)
      end
    end
  end
end

return settings
