-- Runs a cluster of simulated processes against the model of JetStream, with the faults that a seed chooses.
--
-- What a crash of the server loses is safe only if a running process still holds it. So the model syncs when a process
-- dies or gives a partition up. And it loses no writes while a process is frozen, or just before one dies or freezes.
local Process = require "spec.support.simulation.process"
local Server = require "spec.support.simulation.jetstream"
local World = require "spec.support.simulation.world"
local app = require "spec.support.simulation.app"
local json = require "eddy.json"

local MACHINES, SHARED_KEYS, FAULTS, REPAIR_MS, LONGEST_RECOVERY_MS = 3, 6, 4, 2500, 30000

local Run = {}
Run.__index = Run

function Run:note(what) self.story[#self.story + 1] = ("%d: %s"):format(self.world.now, what) end

function Run:start(machine)
  self.started = self.started + 1
  machine.process = Process.new(self.world, self.server, "p" .. self.started)
  app.start(machine.process, machine.queue)
  self:note(machine.process.name .. " starts")
end

-- Each machine's queue has a key of its own, since nothing orders the events of two sources.
function Run:produce()
  local world, server = self.world, self.server
  for _ = 1, world:between(1, 4) do
    self.produced = self.produced + 1
    local place = world:between(1, 3 * MACHINES)
    local machine = self.machines[place]
    local text = json.encode { k = machine and SHARED_KEYS + place or world:between(1, SHARED_KEYS), n = self.produced }
    if machine then
      table.insert(machine.queue, text)
      if machine.queue.wake then machine.queue.wake() end
    elseif server.is_up then
      server:handle("in", text)
    end
  end
  if server.is_faulty then world:after(world:between(1, 400), self.produce, self) end
end

function Run:crash_server(loses_tails)
  local world, server = self.world, self.server
  server:crash(loses_tails)
  for _, machine in ipairs(self.machines) do
    if machine.process then machine.process.link:disconnect() end
  end
  local down_ms = world:chance(0.25) and 2 * Process.LEASE_MS or world:between(10, 400)
  self:note(("the server crashes for %d ms%s"):format(down_ms, loses_tails and ", and loses writes" or ""))
  world:run_for(down_ms)
  server.is_up = true
  world:run_for(loses_tails and REPAIR_MS or 0)
end

function Run:cause_fault()
  local world, kind = self.world, self.world:between(1, 5)
  local machine = self.machines[world:between(1, MACHINES)]
  local process = machine.process
  if kind <= 2 then return self:crash_server(world.now >= self.all_thawed_at and world:chance(0.7)) end
  if not process then return self:start(machine) end
  if kind == 3 then
    process.thaws_at = math.max(process.thaws_at, world.now + world:between(100, 2 * Process.LEASE_MS))
    self.all_thawed_at = math.max(self.all_thawed_at, process.thaws_at + REPAIR_MS)
    return self:note(("%s freezes until %d"):format(process.name, process.thaws_at))
  end
  self:note(process.name .. " dies")
  machine.process = nil
  process:kill()
  world:run_for(600)
  self.server:sync()
  if kind == 4 then self:start(machine) end
end

-- The numbers of the events that each key's list has, in its owner.
function Run:read_lists()
  local lists = {}
  for _, machine in ipairs(self.machines) do
    for number, held in next, machine.process.lists do
      local is_owner = machine.process.modules["eddy.cluster.ownership"].holds(number)
      for key, text in next, is_owner and held.values or {} do
        lists[key] = text
      end
    end
  end
  return lists
end

function Run:find_missing()
  local lists, texts, source = self:read_lists(), {}, self.server.streams["in"]
  for sequence = 1, source.last do
    texts[sequence] = source.messages[sequence].body
  end
  for _, machine in ipairs(self.machines) do
    table.move(machine.queue, 1, #machine.queue, #texts + 1, texts)
  end
  for _, text in ipairs(texts) do
    local event = json.decode(text)
    if not ((lists["key " .. event.k] or "") .. " "):find(" " .. event.n .. " ", 1, true) then return text end
  end
end

function Run:check_order()
  local lists = self:read_lists()
  for key = 1, SHARED_KEYS + MACHINES do
    local list, last = lists["key " .. key] or "", 0
    for number in list:gmatch "%d+" do
      if number + 0 <= last then error(("key %d has an event twice or out of order:%s"):format(key, list), 0) end
      last = number + 0
    end
  end
end

function Run:play()
  local world, server = self.world, self.server
  server:handle("$JS.API.STREAM.CREATE.in", '{"name":"in","subjects":["in"],"retention":"limits"}')
  for place = 1, MACHINES do
    self.machines[place] = { queue = { acknowledged = 0 } }
    if place == 1 or world:chance(0.5) then self:start(self.machines[place]) end
  end
  world:run_for(400)
  server:sync()
  server.is_faulty = true
  self:produce()
  for _ = 1, FAULTS do
    world:run_for(world:between(0, 500))
    self:cause_fault()
  end
  server.is_faulty = false
  for _, machine in ipairs(self.machines) do
    if not machine.process then self:start(machine) end
  end
  local deadline = world.now + LONGEST_RECOVERY_MS
  repeat
    world:run_for(500)
    local missing = self:find_missing()
    if missing and world.now > deadline then error("an event is lost: " .. missing, 0) end
  until not missing and world.now >= self.all_thawed_at - REPAIR_MS
  self:check_order()
end

-- Raises, with the story of the run, if an event is lost, counted twice, or out of its key's order.
-- Returns a text that differs if anything has happened differently.
return function(seed)
  local world = World.new(seed)
  local self = { world = world, server = Server.new(world), machines = {}, story = {}, started = 0, produced = 0 }
  self.all_thawed_at = 0
  local ok, err = pcall(Run.play, setmetatable(self, Run))
  if not ok then
    error(("SEED=%d, at %d: %s\n%s"):format(seed, world.now, tostring(err), table.concat(self.story, "\n")), 0)
  end
  return ("%d steps, %d events\n%s"):format(world.serial, self.produced, table.concat(self.story, "\n"))
end
