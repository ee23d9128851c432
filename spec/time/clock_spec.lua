-- What the real clock does to a stage. The virtual clock stands in for it, with an epoch that events can be near.
local batches = require "spec.support.batches"
local Origins = require "eddy.stream.time.origins"
local Stage = require "eddy.stream.time"
local clock = require "eddy.runtime.clock"
local contract = require "eddy.stream.contract"
local eddy = require "eddy"
local options = require "eddy.base.options"
local settings = require "eddy.stream.time.settings"

local EMPTY, STALLED, LOADING = contract.EMPTY, contract.STALLED, contract.LOADING
local EPOCH, MINUTE, HOUR = 1772359200000, 60000, 3600000

local step
local function real() return EPOCH + clock.now() + step end

---A stage with its inputs, which it polls as a loop would. Times are given and shown less EPOCH.
local Rig = {}
Rig.__index = Rig

local function rig(given, names, rows)
  local timing = settings.new("a test", options.check("a test", given, settings.SCHEMA))
  local wall = { epoch = real, real = real }
  local stage = Stage.new(timing, { what = "a test", origins = Origins.new(), is_durable = true, wall = wall })
  local self = setmetatable({ stage = stage, inputs = {}, given = {}, refused = {}, deadline = math.huge }, Rig)
  stage:restore(rows or {})
  for _, name in ipairs(names) do
    self.inputs[name] = { name = name, live = name ~= "pipe", status = EMPTY }
    stage:open(self.inputs[name])
  end
  return self
end

function Rig:poll()
  for _, input in pairs(self.inputs) do
    self.stage:note(input, input.status)
  end
  for events in function() return self.stage:next() end do
    for place = 0, events.count - 1 do
      self.given[#self.given + 1] = events.stamps[place].time - EPOCH
    end
  end
  if self.stage.clock >= EPOCH + self.deadline then
    self.deadline, self.fired_at = math.huge, clock.now()
  end
end

function Rig:add(name, times, received)
  local values = {}
  for place, time in ipairs(times) do
    values[place] = { t = EPOCH + time }
  end
  local batch = batches.of_values(self.inputs[name], values, 1, { received = received and EPOCH + received })
  self.stage:add(batch, 0, batch.count, function(_, err) table.insert(self.refused, err.kind) end)
  self:poll()
end

---Lets time pass up to then, polling only when the stage asks to be woken.
function Rig:run_to(time)
  self:poll()
  for _ = 1, 100 do
    local wait = self.stage:wake_in(EPOCH + self.deadline)
    eddy.sleep(math.min(wait, time - clock.now()))
    if clock.now() >= time then return self:poll() end
    self:poll()
  end
  error "it keeps waking"
end

describe("a stage's clock", function()
  teardown(batches.release_all)

  before_each(function()
    step = 0
    clock.restart()
  end)

  it("sorts what arrives in one second on a live input", function()
    local test = rig({ time = "t" }, { "a" })
    test:add("a", { -100 })
    test:run_to(900)
    test:add("a", { -200 })
    assert.same({}, test.given)
    test:run_to(1000)
    test:add("a", { -300 })
    assert.same({ { -200, -100 }, { "late" } }, { test.given, test.refused })
  end)

  it("sorts a fast pipe as a file, until it pauses", function()
    local test = rig({ time = "t" }, { "pipe" })
    for second = 1, 4 do
      local times = {}
      for place = 1, 11000 do
        times[place] = -second * 11000 + place
      end
      test:add("pipe", times)
      test:run_to(second * 900)
    end
    assert.same({ 0, 0 }, { #test.given, #test.refused })
    test:run_to(3700)
    assert.equal(44000, #test.given)
  end)

  it("fires a deadline after a silence of advance_after, or when it is due if that is later", function()
    for deadline, fired_at in pairs { [3000] = MINUTE, [5 * MINUTE] = 5 * MINUTE } do
      clock.restart()
      local test = rig({ time = "t" }, { "a" })
      test.deadline = deadline
      test:add("a", { 0 })
      test:run_to(HOUR)
      assert.equal(fired_at, test.fired_at)
    end
  end)

  it("takes neither an outage nor an answer that is on its way for silence", function()
    for status, fired_at in pairs { [STALLED] = 11 * MINUTE, [LOADING] = 10 * MINUTE } do
      clock.restart()
      local test = rig({ time = "t" }, { "a" })
      test.deadline, test.inputs.a.status = 3000, status
      test:add("a", { 0 })
      test:run_to(10 * MINUTE)
      test.inputs.a.status = EMPTY
      test:run_to(HOUR)
      assert.equal(fired_at, test.fired_at)
    end
  end)

  it("gives the readers a moment after eddy was frozen", function()
    local test = rig({ time = "t" }, { "a" })
    test.deadline = 3000
    test:add("a", { 0 })
    test.stage:wake_in(EPOCH + 3000)
    eddy.sleep(10 * MINUTE)
    test:run_to(HOUR)
    assert.equal(10 * MINUTE + 500, test.fired_at)
  end)

  it("waits advance_after for a silent input, and names it", function()
    local test = rig({ time = "t" }, { "a", "b" })
    test:add("a", { 0 })
    test:run_to(MINUTE - 1)
    assert.same({ {}, "b" }, { test.given, test.stage.wait.progress.input.name })
    test:run_to(MINUTE)
    assert.same({ 0 }, test.given)
  end)

  it("waits less for one whose events have come soon, but fires no deadline by that", function()
    local test = rig({ time = "t" }, { "a", "b" })
    test:run_to(2000)
    test:add("b", { 0 })
    test:run_to(10000)
    test.deadline = 12000
    test:add("a", { 10000 })
    test:run_to(14999)
    assert.same({ 0 }, test.given)
    test:run_to(15000)
    assert.same({ 0, 10000 }, test.given)
    test:run_to(HOUR)
    assert.equal(10000 + MINUTE, test.fired_at)
  end)

  it("fails an event far in the future alone, and has one that is less far wait for its time", function()
    local test = rig({ time = "t", lateness = 0 }, { "a" })
    test:add("a", { -50, 2 * HOUR, 30 * MINUTE, -40 })
    test:run_to(30 * MINUTE - 1)
    assert.same({ { -50, -40 }, { "early" } }, { test.given, test.refused })
    test:run_to(30 * MINUTE + 40)
    assert.same({ -50, -40, 30 * MINUTE }, test.given)
  end)

  it("follows a writer whose clock is some seconds ahead", function()
    local test = rig({ time = "t" }, { "a" })
    for second = 1, 30 do
      test:add("a", { clock.now() + 5000 })
      test:run_to(second * 1000)
      assert.is_true(test.stage.clock <= real())
    end
    assert.same({ true, {} }, { #test.given >= 20, test.refused })
  end)

  it("believes a jump at once if the real clock agrees, and otherwise after advance_after", function()
    local test = rig({ time = "t", lateness = 0 }, { "a" })
    test:add("a", { -50 * HOUR, -40 * HOUR })
    test:run_to(MINUTE - 1)
    assert.equal(1, #test.given)
    test:run_to(MINUTE)
    assert.equal(2, #test.given)
    test:add("a", { MINUTE })
    assert.equal(3, #test.given)
  end)

  it("counts the time for which eddy was down, once the backlog is read", function()
    local first = rig({ time = "t" }, { "a" })
    first:add("a", { 0 })
    local rows = first.stage:cut()
    eddy.sleep(HOUR)
    local test = rig({ time = "t" }, { "a" }, rows)
    test.deadline, test.inputs.a.status = 15 * MINUTE, LOADING
    test:run_to(HOUR + 5000)
    test.inputs.a.status = EMPTY
    test:run_to(2 * HOUR)
    assert.same({ { 0 }, HOUR + 5000 }, { test.given, test.fired_at })
  end)

  it("is put back if it was stored in the future", function()
    local test = rig({ time = "t", lateness = 0 }, {})
    test.stage:restore_clock { latest = EPOCH + 9000 * HOUR }
    test.inputs.a = { name = "a", live = true, status = EMPTY }
    test:add("a", { -HOUR })
    assert.same({ { -HOUR }, {} }, { test.given, test.refused })
  end)

  it("stops at the real clock when a durable input is drained", function()
    local test = rig({ time = "t" }, { "a" })
    test:add("a", { -MINUTE })
    test.inputs.a.status = contract.ENDED
    test.stage:finish()
    test:poll()
    assert.same({ { -MINUTE }, EPOCH, math.huge }, { test.given, test.stage.clock, test.stage:wake_in(EPOCH + 1) })
  end)

  it("with no time, merges backlogs by when they were received, and then follows the real clock", function()
    local test = rig({}, { "a", "b" })
    test.deadline, test.inputs.a.status, test.inputs.b.status = 4000, LOADING, LOADING
    test:add("a", { 0 }, -9000)
    test:add("a", { 0 }, -3000)
    test:add("b", { 0 }, -5000)
    assert.same({ { -9000, -5000 }, EPOCH - 5000 }, { test.given, test.stage.clock })
    test.inputs.a.status, test.inputs.b.status = EMPTY, EMPTY
    test:run_to(HOUR)
    assert.same({ { -9000, -5000, -3000 }, 4000 }, { test.given, test.fired_at })
  end)

  it("with no time, keeps the time of an event that was on its way when its input said it was empty", function()
    local test = rig({}, { "a", "b" })
    test.inputs.b.status = STALLED
    test:run_to(1000)
    test.inputs.a.status = LOADING
    test:poll()
    test:add("a", { 0 }, 900)
    test:add("b", { 0 }, 950)
    test.inputs.a.status, test.inputs.b.status = EMPTY, EMPTY
    test:poll()
    assert.same({ 900, 950 }, test.given)
  end)

  it("with no time, is not moved by a step of the system's clock", function()
    local test = rig({}, { "a" })
    test.deadline = MINUTE
    test:add("a", { 0 })
    step = HOUR
    test:run_to(1000)
    test:add("a", { 0 }, HOUR + 1000)
    test:run_to(HOUR)
    assert.same({ { 0, 1000 }, MINUTE }, { test.given, test.fired_at })
  end)

  it("is not held by an upstream that has ended and left the list unseen", function()
    local self = rig({ time = "t" }, { "other" })
    local upstream = { name = "gone", live = true, status = LOADING }
    local batch = batches.of_values({ name = "inbox" }, { { t = EPOCH - 5000 } }, 1, {})
    batch:come_from(upstream)
    self.stage:add(batch, 0, 1, error)
    upstream.status = contract.ENDED
    self.stage:note_upstreams { self.inputs.other }
    self:add("other", { -4000 })
    self:run_to(clock.now() + 2000)
    assert.same({ -5000, -4000 }, self.given)
  end)
end)
