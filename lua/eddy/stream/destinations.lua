-- Destinations by address. All of a cell's writers to one address share one sink, and so one order.
local Deque = require "eddy.base.deque"
local Sink = require "eddy.stream.sink"
local clock = require "eddy.runtime.clock"
local encoder = require "eddy.json.encoder"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local lifecycle = require "eddy.runtime.lifecycle"
local options = require "eddy.base.options"
local registry = require "eddy.stream.registry"

local destination = {}

-- A file that only `eddy.write` uses is closed soon after, so that it can be rotated and so that many can be used.
local LINGER_MS, MOST_LINGERING, MOST_OPEN = 1000, 128, 256

---A destination that has been named and not yet opened.
---@class eddy.Target
---@field name string equal for equal destinations
---@field open fun(self: any): eddy.Destination must not wait or raise; a fault shows at the first store
---@field path? string the file that it appends to
---@field write_options? table<string, eddy.Check> those that `eddy.write` takes for it
---@field write_with? fun(self: any, line: string, checked: table) stores one line with those options, and waits

---@class eddy.OpenDestination
---@field name string
---@field sink eddy.Sink
---@field users integer
---@field alarm eddy.Alarm|false

---@type table<string, eddy.OpenDestination>
local opened = {}
local open_count, kept_count, lingering = 0, 0, 0
---The writes that wait for another destination to close.
local queued = Deque.new()
---@type fun()
local begin_queued

local targets = setmetatable({}, { __mode = "k" })

---Lets a destination that has no address stand where one would.
---@param target eddy.Target
---@return eddy.Target
function destination.target(target)
  targets[target] = true
  return target
end

---@param given any an address, or a table with a URL and its options
---@return eddy.Target
function destination.resolve(given)
  if targets[given] then return given end
  if type(given) == "table" and given[2] ~= nil then
    errors.raise("invalid", "a destination is one address, not a list; a script can reach others with eddy.write")
  end
  return registry.destination(given)
end

---@param entry eddy.OpenDestination
local function close(entry)
  if opened[entry.name] == entry then opened[entry.name] = nil end
  if entry.sink.destination.close then entry.sink.destination:close() end
  open_count = open_count - 1
  begin_queued()
end

---@param entry eddy.OpenDestination
local function expire(entry)
  entry.alarm, lingering = false, lingering - 1
  close(entry)
end

---@param target eddy.Target
---@return eddy.OpenDestination
local function acquire(target)
  local entry = opened[target.name]
  if not entry or entry.sink.failure then
    entry = { name = target.name, sink = Sink.new(target:open()), users = 0, alarm = false }
    opened[target.name], open_count = entry, open_count + 1
  end
  if entry.alarm then
    clock.clear(entry.alarm)
    entry.alarm, lingering = false, lingering - 1
  end
  entry.users = entry.users + 1
  return entry
end

---@param entry eddy.OpenDestination
local function release(entry)
  entry.users = entry.users - 1
  if entry.users > 0 then return end
  if entry.sink.failure or lingering == MOST_LINGERING then return close(entry) end
  entry.alarm, lingering = clock.alarm(LINGER_MS, expire, entry, true), lingering + 1
end

---The sink of a loop's `to` or `failed`. It stays open, and a failure to store ends the run.
---@param target eddy.Target
---@return eddy.Sink
function destination.keep_open(target)
  local sink = acquire(target).sink
  if not sink.on_failure then kept_count = kept_count + 1 end
  sink.on_failure = function(err) lifecycle.abort("results cannot be stored", err) end
  return sink
end

---@class eddy.Write
---@field target eddy.Target
---@field text string
---@field sync? boolean
---@field entry? eddy.OpenDestination once it has begun
---@field waiter eddy.Fiber|false

---@param write eddy.Write
---@param err? eddy.Error
---@param refusal? eddy.Error
local function on_stored(write, err, refusal)
  err = err or refusal
  write.entry.sink.direct_writes = write.entry.sink.direct_writes - 1
  release(write.entry)
  if write.waiter and err then
    fiber.fail(write.waiter, err)
  elseif write.waiter then
    fiber.wake(write.waiter)
  end
end

---@param write eddy.Write
local function abandon(write) write.waiter = false end

local scratch = require("string.buffer").new()
---Reading an address costs several times what the rest of a write does.
---@type table<string, eddy.Target>
local resolved = setmetatable({}, { __mode = "v" })

---@param target eddy.Target
---@return boolean
local function has_room_for(target) return open_count - kept_count < MOST_OPEN or opened[target.name] ~= nil end

---@param write eddy.Write
local function begin(write)
  write.entry = acquire(write.target)
  local sink = write.entry.sink
  sink.direct_writes = sink.direct_writes + 1
  sink.buffer:put(write.text)
  sink:when_stored(write.sync, on_stored, write, #write.text)
end

function begin_queued()
  while queued.count > 0 and has_room_for(queued:peek().target) do
    local write = queued:pop()
    if write.waiter then begin(write) end
  end
end

---@param target eddy.Target
---@param text string
---@param sync? boolean
local function store(target, text, sync)
  if opened[target.name] then opened[target.name].sink:await_turn "eddy.write" end
  local write = { waiter = fiber.prepare "eddy.write", target = target, text = text, sync = sync, entry = nil }
  if has_room_for(target) then
    begin(write)
  else
    queued:push(write)
  end
  fiber.suspend(write.waiter, abandon, write)
end

---Raises if the destination cannot be opened.
---@param target eddy.Target
function destination.probe(target) store(target, "") end

---Returns once the value is stored at the address, as one JSON line or message.
---@param to string|table
---@param value any
---@param given? table
function destination.write(to, value, given)
  local context = fiber.prepare("eddy.write").context
  local target = resolved[to] or destination.resolve(to)
  if type(to) == "string" then resolved[to] = target end
  local checked = given ~= nil
    and options.check("eddy.write to " .. target.name:match "^[^\n#]*", given, target.write_options or {})
  encoder.put_line(scratch, value)
  if checked and next(checked) then return target:write_with(scratch:get(), checked) end
  store(target, scratch:get(), context and context.is_durable and context:is_durable())
end

require("eddy.runtime.recorded").wrap(destination, "eddy.", { "write" })

return destination
