-- A virtual clock and a seeded source of chance, for a whole simulated cluster. Nothing else may decide what happens.
local World = {}
World.__index = World

function World.new(seed)
  local self = setmetatable({ now = 0, events = {}, count = 0, serial = 0, state = seed % 2147483646 + 1 }, World)
  for _ = 1, 8 do
    self:random()
  end
  return self
end

-- From 0 up to 1.
function World:random()
  self.state = self.state * 48271 % 2147483647
  return self.state / 2147483647
end

function World:chance(probability) return self:random() < probability end

function World:between(least, most) return least + math.floor(self:random() * (most - least + 1)) end

local function is_before(one, other)
  return one.time < other.time or one.time == other.time and one.serial < other.serial
end

-- Setting the `callback` of the result to false calls it off.
function World:after(delay_ms, callback, argument)
  self.serial, self.count = self.serial + 1, self.count + 1
  local event =
    { time = self.now + math.max(delay_ms, 0), serial = self.serial, callback = callback, argument = argument }
  local events, place = self.events, self.count
  while place > 1 and is_before(event, events[bit.rshift(place, 1)]) do
    events[place], place = events[bit.rshift(place, 1)], bit.rshift(place, 1)
  end
  events[place] = event
  return event
end

function World:pop()
  local events, count = self.events, self.count - 1
  local first, last, place = events[1], events[count + 1], 1
  events[count + 1], self.count = nil, count
  while 2 * place <= count do
    local child = 2 * place
    if child < count and is_before(events[child + 1], events[child]) then child = child + 1 end
    if not is_before(events[child], last) then break end
    events[place], place = events[child], child
  end
  if count > 0 then events[place] = last end
  return first
end

function World:run_for(ms)
  local until_ms = self.now + ms
  while self.count > 0 and self.events[1].time <= until_ms do
    local event = self:pop()
    self.now = event.time
    if event.callback then event.callback(event.argument) end
  end
  self.now = until_ms
end

return World
