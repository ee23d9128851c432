-- `cep.window` and `cep.join`: the declarations. operator.lua runs them.
local Hook = require "eddy.base.hook"
local aggregates = require "eddy.window.aggregates"
local cell = require "eddy.runtime.cell"
local declarations = require "eddy.runtime.declarations"
local duration = require "eddy.base.duration"
local errors = require "eddy.base.errors"
local field = require "eddy.value.field"
local options = require "eddy.base.options"
local pattern = require "eddy.value.pattern"
local readers = require "eddy.stream.operator.readers"
local timings = require "eddy.stream.time.settings"
local watchdog = require "eddy.runtime.watchdog"

---@class eddy.WindowOrJoinOptions: eddy.TimeOptions
---@field key? eddy.KeyField default: one key for all
---@field durable? boolean whether what is open survives a restart; default: whether the source is durable
---@field scheduler? string|eddy.Scheduler on one of whose cells it runs; default: the loop's
---@field time_limit? eddy.Duration|false how long `run` may compute without waiting; default: `--time-limit`

---@class eddy.WindowOptions: eddy.WindowOrJoinOptions
---@field on? eddy.Pattern default: every event
---@field any_key? boolean every value is a key of its own, tables too, and a missing one is null
---@field tumbling? eddy.Duration
---@field hopping? eddy.Duration[] a size and a step
---@field session? eddy.Duration the gap that ends one
---@field sliding? eddy.Duration
---@field compute table<string, eddy.Aggregate>
---@field when? eddy.Pattern keeps only the rows that match
---@field run? fun(row: table, success: fun(value: any), failure: fun(err: any)): any makes the result

---@class eddy.JoinOptions: eddy.WindowOrJoinOptions
---@field left eddy.Pattern
---@field right eddy.Pattern
---@field left_key? eddy.KeyField default: `key`
---@field right_key? eddy.KeyField default: `key`
---@field within eddy.Duration|eddy.Duration[] or how much earlier and how much later the right event may be
---@field kind? "inner"|"left"|"full" whose events are given alone if they find no partner; default "inner"
---@field run? fun(left: any, right: any, success: fun(value: any), failure: fun(err: any)): any makes the result

---@class eddy.Window: eddy.OperatorSpec, eddy.Declaration
---@field definition eddy.WindowDefinition
---@field key? eddy.KeyField decides an event's partition in a cluster
---@field private loops? eddy.Loop[] until `prepare`: all that the same reload declares
---@field operators table<eddy.WindowOperator, true> those of this cell that run it
---@field progress eddy.Hook `(subject, verb, value)` for each event, row, result and failure
local Window = {}
Window.__index = Window

local DAY_MS, LONGEST_MS = 86400000, 2 ^ 50
local SHAPES = { "tumbling", "hopping", "session", "sliding" }

---@type eddy.Check
local function check_size(value)
  local size = duration.parse(value)
  if not size then return nil, duration.EXPECTED end
  -- "1.1s" is not quite 1100.
  local whole = math.floor(size + 0.5)
  local fits = math.abs(size - whole) < 1e-6 and whole >= 1 and whole <= LONGEST_MS
  return fits and whole or nil, "a finite duration of whole milliseconds, from 1 up"
end

---@type eddy.Check
local function check_reach(value)
  local reach = duration.parse(value)
  return reach and reach <= LONGEST_MS and reach or nil
end

---@param check eddy.Check
---@param value any
---@return any[]?
local function check_pair(check, value)
  local pair = options.list(value) and #value == 2 and { (check(value[1])), (check(value[2])) }
  return pair and pair[1] and pair[2] and pair or nil
end

---@param own table<string, eddy.Check>
---@return table<string, eddy.Check>
local function schema_with(own)
  own.key, own.run, own.durable, own.time_limit =
    field.check_key_option, options.callable, options.boolean, watchdog.check
  function own.scheduler(value) return require("eddy.runtime.scheduler").check(value) end
  for name, check in pairs(timings.SCHEMA) do
    own[name] = check
  end
  return own
end

local WINDOW_SCHEMA = schema_with {
  on = pattern.check,
  any_key = options.boolean,
  tumbling = check_size,
  hopping = function(value) return check_pair(check_size, value), 'a size and a step, such as { "5m", "1m" }' end,
  session = check_size,
  sliding = check_size,
  compute = options.table,
  when = pattern.check,
}

local JOIN_SCHEMA = schema_with {
  left = pattern.check,
  right = pattern.check,
  left_key = field.check_key_option,
  right_key = field.check_key_option,
  within = function(value)
    local expected = 'a duration, or how much earlier and later the right event may be, such as { 0, "10m" }'
    return check_pair(check_reach, type(value) == "table" and value or { value, value }), expected
  end,
  kind = options.one_of("inner", "left", "full"),
}

function Window:validate()
  if self.scheduler then require("eddy.runtime.scheduler").resolve(self.scheduler) end
  -- Not earlier, since the upvalues of its functions may have yet to be set.
  require("eddy.window.definition").take_fingerprints(self.definition)
  self.needed_fields = require "eddy.window.needed_fields"(self.definition, self.timing.time)
  self.definition.needed_fields = self.needed_fields
  self.loops = cell.is_main and declarations.is_aside() and declarations.fresh "loop" or nil
end

---@param loop eddy.Loop
---@param window eddy.Window
---@return boolean
local function runs(loop, window)
  for _, script in ipairs(loop.plan.options.script) do
    if script == window then return true end
  end
  return false
end

---@param live eddy.Window as the app holds it
---@param live_loop eddy.Loop
---@param fresh eddy.Window
---@param fresh_loop eddy.Loop
---@return string? # what the reload would do that starts a second operator, for a message
local function find_conflict(live, live_loop, fresh, fresh_loop)
  if not runs(live_loop, live) then
    local host = live_loop.operator --[[@as eddy.OperatorHost|false]]
    return host and host:is_finishing(live.what) and "bring back %s while its former state is still open" or nil
  end
  local find_move = require("eddy.stream.operator.grouping").find_move
  local change = find_move(live, live_loop.plan.options, fresh, fresh_loop.plan.options)
  return change and "change the " .. change .. " of %s"
end

---Refuses a reload that would start a second operator beside the running one, since both would count the same events.
---@param live? eddy.Window
function Window:prepare(live)
  local loops, held = self.loops or {}, live or self
  self.loops = nil
  for _, loop in ipairs(loops) do
    local live_loop = runs(loop, held) and declarations.find("loop", loop.name)
    local conflict = live_loop and find_conflict(held, live_loop, self, loop)
    if conflict then
      local text = "a reload cannot %s; restart the app, or give it a new name to start it afresh"
      errors.raise("invalid", text, conflict:format(self.what))
    end
  end
end

---Its operators take up the new definition before their next event.
---@param fresh eddy.Window
function Window:update(fresh)
  local operators, progress = self.operators, self.progress
  require "table.clear"(self)
  for name, value in pairs(fresh) do
    self[name] = value
  end
  self.operators, self.progress = operators, progress
end

---@param loop eddy.Loop
function Window:attach(loop) require("eddy.stream.operator").attach(self, loop) end

---What its open windows on this cell would give now, or the events that a join has waiting.
---@param key? any default: all keys
---@param limit integer
---@return table[]
function Window:open_rows(key, limit)
  local rows = {}
  local path = self.definition.columns[2].source
  if key ~= nil and path and not self.definition.any_key then key = field.check_key(key, path) end
  for operator in pairs(self.operators) do
    operator:list(key, limit, rows)
  end
  return rows
end

---@param kind "window"|"join"
---@param name string
---@param checked table its options
---@param definition table
---@param own table the fields that differ between the two kinds
---@return eddy.Window
local function declare(kind, name, checked, definition, own)
  local what = declarations.claim(kind, name)
  definition.run, definition.time_limit = checked.run, checked.time_limit
  own.name, own.what, own.definition, own.durable, own.scheduler =
    name, what, definition, checked.durable, checked.scheduler
  own.timing = timings.new(what, checked, checked.time and readers.of_field(what, checked.time))
  own.named_fields = readers.paths_in(nil, nil, checked.time)
  for _, column in ipairs(definition.columns) do
    local is_test = column.role == "test"
    for _, path in ipairs(readers.paths_in(is_test and column.source or nil, not is_test and column.source or nil)) do
      table.insert(own.named_fields, path)
    end
  end
  own.operators, own.progress = setmetatable({}, { __mode = "k" }), Hook.new()
  return declarations.add(kind, name, setmetatable(own, Window))
end

---@param what string
---@param checked table
---@return table definition with its shape and sizes
local function shape_of(what, checked)
  local shape
  for _, name in ipairs(SHAPES) do
    if checked[name] and shape then errors.raise("invalid", "%s has both %s and %s; choose one", what, shape, name) end
    shape = checked[name] and name or shape
  end
  local size, step = unpack(checked.hopping or { checked[shape] or 0, checked[shape] or 0 })
  if step > size then
    local text = "%s: hopping has a step of %s, which is larger than its size of %s; the size goes first"
    errors.raise("invalid", text, what, duration.format(step), duration.format(size))
  end
  local follows_days = (checked.tumbling or checked.hopping) and size % DAY_MS == 0 and step % DAY_MS == 0
  return { shape = shape or "whole", size = size, step = step, zone = follows_days and checked.zone or nil }
end

---@param what string
---@param definition eddy.WindowDefinition gains the columns and folds
---@param compute table<string, eddy.Aggregate>
local function add_aggregates(what, definition, compute)
  aggregates.check(what, compute)
  local names = {}
  for name in pairs(compute) do
    names[#names + 1] = name
  end
  table.sort(names)
  for _, name in ipairs(names) do
    local given = compute[name]
    local column = { name = name, role = given.is_test and "test" or "value", source = given.source }
    column.aggregate, column.parameter, column.initial = given.name, given.parameter, given.initial
    table.insert(given.name == "fold" and definition.folds or definition.columns, column)
  end
  if definition.folds[1] and (definition.shape == "hopping" or definition.shape == "sliding") then
    local text = "%s: compute.%s is a fold, which a %s window cannot have; fold a cep.list in run instead"
    errors.raise("invalid", text, what, definition.folds[1].name, definition.shape)
  end
end

---A misspelt name would never match, so that an alert would stay silent.
---@param what string
---@param definition eddy.WindowDefinition
---@param compute table<string, eddy.Aggregate>
local function check_when(what, definition, compute)
  local when, has_span = definition.when, definition.shape ~= "whole" or nil
  local in_rows = { key = definition.columns[2].source and true, from = has_span, to = has_span }
  for name in pairs(compute) do
    in_rows[name] = true
  end
  for path in pairs(type(when) == "table" and not pattern.is_matcher(when) and when or {}) do
    if type(path) == "string" and not (in_rows[path] or in_rows[path:match "^[^.%[]*"]) then
      local text = "%s: when tests rows, and on tests events. No row has the field %s"
      errors.raise("invalid", text, what, options.unknown(path, in_rows))
    end
  end
end

---@param key eddy.Field
---@return fun(event: any): string # the same for events whose values are one key under `any_key`
local function text_of_any(key)
  local read = field.reader(key, true)
  return function(event) return require("eddy.json.encoder").encode((read(event))) end
end

---Declares a summary of each key's events over spans of time.
---@param name string
---@param given eddy.WindowOptions
---@return eddy.Window
local function declare_window(name, given)
  local what = declarations.claim("window", name)
  local checked = options.check(what, given, WINDOW_SCHEMA)
  local definition, on, key = shape_of(what, checked), pattern.snapshot(checked.on), checked.key
  if checked.any_key and (not key or type(key) == "table" and not options.is_callable(key)) then
    errors.raise("invalid", "%s: any_key needs a key that is one dotted path or a function", what)
  end
  definition.columns = { { name = "on", role = "test", source = on }, { name = "key", role = "key", source = key } }
  definition.folds, definition.any_key, definition.when = {}, checked.any_key or nil, pattern.snapshot(checked.when)
  add_aggregates(what, definition, checked.compute or {})
  check_when(what, definition, checked.compute or {})
  return declare("window", name, checked, definition, {
    module = "eddy.window.operator",
    key = checked.any_key and text_of_any(key --[[@as eddy.Field]]) or key,
    expected_fields = on and readers.paths_in(on, key, checked.time),
  })
end

---Whether it is plain from their fields that no event matches both.
---@param one eddy.Pattern
---@param other eddy.Pattern
---@return boolean
local function exclude_each_other(one, other)
  if type(one) ~= "table" or type(other) ~= "table" then return false end
  local IS_PLAIN = { string = true, number = true, boolean = true }
  for name, value in pairs(one) do
    if IS_PLAIN[type(value)] and IS_PLAIN[type(other[name])] and not pattern.meets(value, other[name]) then
      return true
    end
  end
  return false
end

---@param columns eddy.WindowColumn[] a join's
---@return eddy.KeyField? # nil if an event may have two keys, so that a cluster cannot divide the events
local function partition_key(columns)
  local left, left_key, right, right_key = columns[1].source, columns[2].source, columns[3].source, columns[4].source
  if left_key == right_key then return left_key end
  if not exclude_each_other(left, right) then return nil end
  local is_left, of_left, of_right = pattern.compile(left), field.reader(left_key, true), field.reader(right_key, true)
  return function(event) return (is_left(event) and of_left or of_right)(event) end
end

---@param key? eddy.KeyField
---@return integer
local function count_fields(key) return not key and 0 or type(key) == "table" and math.max(#key, 1) or 1 end

---Declares the pairing of two kinds of event that have one key, and are near in time.
---@param name string
---@param given eddy.JoinOptions
---@return eddy.Window
local function declare_join(name, given)
  local what = declarations.claim("join", name)
  local checked = options.check(what, given, JOIN_SCHEMA)
  if not (checked.left and checked.right) then
    errors.raise("invalid", "%s needs left and right, the patterns of its two sides", what)
  end
  if not checked.within then errors.raise("invalid", "%s needs within, how far apart a pair's times may be", what) end
  local columns = {}
  for _, side in ipairs { "left", "right" } do
    columns[#columns + 1] = { name = side, role = "test", source = pattern.snapshot(checked[side]) }
    columns[#columns + 1] = { name = side .. "_key", role = "key", source = checked[side .. "_key"] or checked.key }
  end
  if count_fields(columns[2].source) ~= count_fields(columns[4].source) then
    errors.raise("invalid", "%s: left_key and right_key must have the same number of fields", what)
  end
  local definition = { shape = "join", columns = columns, folds = {}, kind = checked.kind or "inner" }
  definition.earlier, definition.later = unpack(checked.within)
  return declare("join", name, checked, definition, {
    module = "eddy.window.join_operator",
    key = partition_key(columns),
    expected_fields = readers.paths_in(checked.left, columns[2].source, checked.time),
  })
end

return { window = declare_window, join = declare_join }
