-- One simulated process. It loads its own copy of the cluster's modules and of the NATS connector, over stand-ins for
-- what they use of the host: fibers, the clock, mail between cells, batches and the connection.
local Link = require "spec.support.simulation.link"
local Server = require "spec.support.simulation.jetstream"
local errors = require "eddy.base.errors"

local COPIED = {
  ["eddy.runtime.group_commit"] = true,
  ["eddy.runtime.retry"] = true,
  ["eddy.runtime.wait"] = true,
  ["eddy.stream.offset"] = true,
}

local Process = { PARTITIONS = 4, LEASE_MS = 1200 }
Process.__index = Process

local function nothing() end

local Batch = {}
Batch.__index = Batch

function Batch.of_texts(input, texts, facts)
  local self =
    setmetatable({ input = input, source = input.name, texts = texts, count = #texts, taken = 0, events = {} }, Batch)
  for name, value in next, facts do
    self[name] = value
  end
  for index = 0, #texts - 1 do
    self.events[index] = {}
  end
  return self
end

function Batch:abandon() self.taken = self.count end
function Batch:id(index) return self.events[index].line end
function Batch:raw(index) return self.texts[index + 1] end
function Batch:packed(index) return nil, #self.texts[index + 1] end
function Batch.text_size() return 0 end
Batch.come_from = nothing

local function new_fibers(process)
  local fiber = {}
  local function resume(self)
    fiber.current = self
    local ok, err = coroutine.resume(self.thread, self.first, self.second)
    fiber.current = false
    if not ok then error(debug.traceback(self.thread, process.name .. ": " .. tostring(err)), 0) end
  end
  function fiber.spawn_internal(run, first, second)
    process:after(0, resume, { thread = coroutine.create(run), first = first, second = second })
  end
  function fiber.prepare(what)
    fiber.current.what = what
    return fiber.current
  end
  function fiber.suspend_briefly(self, abort, argument)
    self.waiting, self.abort, self.argument, self.failure = self.what, abort, argument, nil
    coroutine.yield()
  end
  function fiber.end_wait(self)
    if self.failure then error(self.failure) end
    return self.value
  end
  function fiber.suspend(self, abort, argument)
    fiber.suspend_briefly(self, abort, argument)
    return fiber.end_wait(self)
  end
  function fiber.wake(self, value)
    if self.waiting then
      self.waiting, self.value = false, value
      process:after(0, resume, self)
    end
  end
  function fiber.fail(self, err)
    if self.waiting then self.failure = err end
    fiber.wake(self)
  end
  function fiber.interrupt(self, err)
    if self.waiting and self.abort then self.abort(self.argument, self) end
    fiber.fail(self, err)
  end
  return fiber
end

local function new_clock(process)
  local world = process.world
  local function real() return world.now end
  return {
    real = real,
    steady = real,
    idle_pause_ms = 0,
    now = function() return Server.EPOCH_MS + math.floor(world.now) end,
    alarm = function(delay_ms, callback, argument) return process:after(delay_ms, callback, argument) end,
    clear = function(alarm) alarm.callback = false end,
  }
end

local function new_outages(process)
  local Outage = { note = nothing, finish = nothing }
  function Outage:is_on() return self.is_down end
  function Outage:retry(try)
    local function pause(_, failures)
      self.is_down = true
      process.require("eddy.runtime.wait").sleep(math.min(50 * failures, 200))
    end
    local _, result = process.require("eddy.runtime.retry").loop(try, pause)
    self.is_down = false
    return result
  end
  return { new = function() return setmetatable({}, { __index = Outage }) end }
end

local function new_futures(fiber)
  local function await(self) return fiber.suspend(self.waiter) end
  return {
    pending = function() return { waiter = fiber.prepare "a commit", await = await } end,
    succeed = function(self, value) fiber.wake(self.waiter, value) end,
  }
end

local function new_services(process, fiber)
  local service = {}
  function service.start(module, owner, settings)
    local served
    local function tell_owner(method, ...) process:post(owner[method], owner, ...) end
    process:post(function() served = process.require(module).new(tell_owner, settings) end)
    return function(method, ...)
      process:post(function(...) served[method](served, ...) end, ...)
    end
  end
  function service.work(run, argument, on_error)
    fiber.spawn_internal(function()
      if not on_error then return run(argument) end
      local ok, err = xpcall(run, errors.capture, argument)
      if not ok then on_error(argument, errors.capture(err)) end
    end)
  end
  return service
end

local function stand_ins(process, link)
  local world, fiber, leases, state = process.world, new_fibers(process), {}, require "eddy.store.state"
  local function place(kind) return { stream = "eddy-app-" .. kind, prefix = "eddy.app." .. kind .. "." } end
  local function fail(subject, err) error(subject .. ": " .. tostring(err) .. "\n" .. tostring(err.traceback), 0) end
  local function backend() return process.require "eddy.cluster.state_backend" end
  return {
    ["eddy.runtime.fiber"] = fiber,
    ["eddy.runtime.fiber_runner"] = fiber,
    ["eddy.runtime.clock"] = new_clock(process),
    ["eddy.runtime.future"] = new_futures(fiber),
    ["eddy.runtime.service"] = new_services(process, fiber),
    ["eddy.runtime.outage"] = new_outages(process),
    ["eddy.runtime.keepalive"] = { new = function() return { set = nothing, add = nothing } end },
    ["eddy.runtime.cell"] = { is_main = true, on_turn_end = function(hook) process.end_turn = hook end },
    ["eddy.runtime.scheduler"] = { service_cell = nothing },
    ["eddy.runtime.declarations"] = { find = nothing },
    ["eddy.runtime.log"] = { info = nothing, warn = nothing, error = function(text) error(text, 0) end },
    ["eddy.runtime.lifecycle"] = { reached = {}, on = nothing, caused = nothing, abort = fail },
    ["eddy.runtime.mail"] = {
      flush = nothing,
      portable = errors.capture,
      route = function(_, receive)
        return function(_, ...) process:post(receive, 0, ...) end
      end,
      procedure = function(_, _, serve)
        return function(_, ...)
          process.require("eddy.runtime.wait").sleep(0)
          return serve(...)
        end
      end,
    },
    ["eddy.stream.batch"] = Batch,
    ["eddy.store.state"] = setmetatable({
      PARTITIONS = Process.PARTITIONS,
      partition_of = function(key) return key % Process.PARTITIONS end,
      open = function(...) return backend().open(...) end,
    }, { __index = state }),
    ["eddy.connectors.nats.link"] = { to = function() return link end },
    ["eddy.cluster.ownership"] = {
      holds = function(number) return world.now < (leases[number] or 0) end,
      set_lease = function(number, valid_until_ms) leases[number] = valid_until_ms end,
    },
    ["eddy.cluster.settings"] = {
      app = "app",
      lease_ms = Process.LEASE_MS,
      handover_ms = 500,
      leases = { stream = "KV_eddy-app", prefix = "$KV.eddy-app." },
      state = place "state",
      inboxes = place "inboxes",
      keys = place "keys",
      live_prefix = place("live").prefix,
    },
  }
end

local chunks = {}

function Process.new(world, server, name)
  local self = setmetatable({ world = world, name = name, thaws_at = 0 }, Process)
  self.link = Link.new(self, server)
  self.modules = stand_ins(self, self.link)
  local globals = setmetatable({}, { __index = _G })
  function self.require(module)
    if self.modules[module] then return self.modules[module] end
    if not (COPIED[module] or module:find "^eddy%.cluster%." or module:find "^eddy%.connectors%.nats%.") then
      return require(module)
    end
    chunks[module] = chunks[module] or assert(loadfile("lua/" .. module:gsub("%.", "/") .. ".lua"))
    self.modules[module] = setfenv(chunks[module], globals)()
    return self.modules[module]
  end
  globals.require = self.require
  function self.run_event(event)
    if self.is_dead or not event.callback then return end
    if world.now < self.thaws_at then return world:after(self.thaws_at - world.now, self.run_event, event) end
    event.run(event.value)
    if self.end_turn then self.end_turn() end
  end
  return self
end

-- A frozen process hears of everything later, in order, and a dead one never.
function Process:after(delay_ms, callback, argument)
  local event = self.world:after(delay_ms, self.run_event)
  event.argument, event.run, event.value = event, callback, argument
  return event
end

function Process:post(callback, ...)
  local values, count = { ... }, select("#", ...)
  self:after(0, function() callback(unpack(values, 1, count)) end)
end

function Process:spawn(run) self.modules["eddy.runtime.fiber"].spawn_internal(run) end

function Process:kill()
  self.is_dead = true
  self.link:disconnect()
end

return Process
