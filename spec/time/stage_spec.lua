-- The time stage by itself, against a plain sort. EDDY_SEED picks other rounds.
local batches = require "spec.support.batches"
local Origins = require "eddy.stream.time.origins"
local Stage = require "eddy.stream.time"
local contract = require "eddy.stream.contract"
local ffi = require "ffi"
local message = require "eddy.value.message"
local settings = require "eddy.stream.time.settings"
local C = require("eddy.base.host").bind "stream/time"

local FIRST_SEED, random = tonumber(os.getenv "EDDY_SEED") or 1, math.random

local function new_stage(options, is_durable, origins)
  options.time = "t"
  local timing = settings.new("a test", require("eddy.base.options").check("a test", options, settings.SCHEMA))
  return Stage.new(timing, { what = "a test", origins = origins or Origins.new(), is_durable = is_durable })
end

---Adds the times as one batch, whose ids count on from `first_id`. Gives the errors by id.
local function add(stage, input, times, first_id, refused, has_ids)
  local values, ids = {}, has_ids and {} or nil
  for place, time in ipairs(times) do
    values[place] = { t = time }
    if ids then ids[place] = "id-" .. first_id + place - 1 end
  end
  local batch = batches.of_values(input, values, first_id, { ids = ids })
  refused = refused or {}
  stage:add(batch, 0, batch.count, function(index, err) refused[first_id + index] = err end)
  batch:settle(batch:take(batch.count), batch.count, "done")
  return refused
end

local function id_of(events, index)
  local event = events.batch.events[index]
  if not events.has_ids or event.text_size == 0 then return event.line end
  return tonumber(message.from_string(ffi.string(events.batch.text + event.text_start, event.text_size)):sub(4))
end

---Appends the ids of the events that the stage gives, in at most that many steps.
local function drain(stage, ids, steps)
  for _ = 1, steps or math.huge do
    local events = stage:next()
    if not events then break end
    for place = 0, events.count - 1 do
      ids[#ids + 1] = id_of(events, events.first + place)
    end
  end
  return ids
end

local function sequence(from, to, step)
  local list = {}
  for value = from, to, step or 1 do
    list[#list + 1] = value
  end
  return list
end

local function count_of(map)
  local count = 0
  for _ in pairs(map) do
    count = count + 1
  end
  return count
end

describe("the time stage", function()
  teardown(batches.release_all)

  local allowance
  before_each(function() allowance = C.time_sorter_allow(64 * 2 ^ 20) end)
  after_each(function() C.time_sorter_allow(allowance) end)

  it("gives what a sort does, however inputs are cut, spilled and restored", function()
    for seed = FIRST_SEED, FIRST_SEED + 149 do
      math.randomseed(seed)
      C.time_sorter_allow(({ 1000, 20000, 2 ^ 26 })[random(3)])
      local disorder = ({ 0, 5, 500 })[random(3)]
      local options = { lateness = ({ disorder, disorder, "all" })[random(4)] }
      local inputs, all, origins, rows = {}, {}, Origins.new(), {}
      for rank = 1, random(8) do
        local input, time, gap =
          { name = "input " .. rank, times = {}, read = 0, has_ids = random(4) == 1 }, 0, random(9)
        for place = 1, random(0, 400) do
          time = time + random(0, gap)
          input.times[place] = time + (random(200) == 1 and place > 2 and 5e8 or random(0, disorder))
          all[#all + 1] = { time = input.times[place], id = rank * 1000 + place }
        end
        inputs[rank], input.rank = input, rank
      end
      local stage, given, refused = nil, {}, {}
      local function start()
        stage = new_stage(options, true, origins)
        stage:restore(rows)
        for _, input in ipairs(inputs) do
          stage:open(input, input.rank)
        end
      end
      start()
      while inputs[1] do
        local place = random(#inputs)
        local input = inputs[place]
        local count = math.min(({ 1, 7, 100 })[random(3)], #input.times - input.read)
        if count == 0 then
          stage:note(table.remove(inputs, place), contract.ENDED)
        else
          local times = { unpack(input.times, input.read + 1, input.read + count) }
          add(stage, input, times, input.rank * 1000 + input.read + 1, refused, input.has_ids)
          input.read = input.read + count
        end
        drain(stage, given, random(0, 3))
        if random(5) == 1 then
          for key, row in pairs(stage:cut()) do
            rows[key] = row or nil
          end
          -- A file starts afresh in each run, so that an outlier must not come first.
          local is_safe = true
          for _, each in ipairs(inputs) do
            is_safe = is_safe and (each.times[each.read + 1] or 0) < 5e8
          end
          if is_safe and random(4) == 1 then start() end
          if is_safe and random(20) == 1 then
            stage, rows = stage:copy(stage.timing), {}
          end
        end
      end
      stage:finish()
      drain(stage, given)
      table.sort(
        all,
        function(one, other) return one.time < other.time or one.time == other.time and one.id < other.id end
      )
      for place, event in ipairs(all) do
        all[place] = event.id
      end
      assert.same({}, refused, "seed " .. seed)
      assert.equal(table.concat(all, " "), table.concat(given, " "), "seed " .. seed)
      assert.equal(math.huge, stage.clock)
      for key, row in pairs(stage:cut()) do
        rows[key] = row or nil
      end
      assert.same({ "t" }, { (next(rows)), (next(rows, (next(rows)))) }, "seed " .. seed)
    end
  end)

  it("passes input that is in order on as ranges of its batches", function()
    local stage, input = new_stage { lateness = 50 }, { name = "file" }
    local batch = batches.of_texts(input, { '{"t":1}', '{"t":2}', '{"t":3}', '{"t":52}' })
    stage:add(batch, 0, 4, error)
    local events = stage:next()
    assert.same({ true, 0, 2 }, { events.batch == batch.handle, events.first, events.count })
    assert.is_nil(stage:next())
    assert.equal(2, stage.clock)
  end)

  it("sorts a file within 100,000 events, holds little more, and refuses the same events however it is cut", function()
    local times = sequence(1, 280000)
    times[140000], times[150000] = 30000, 50000
    for _, size in ipairs { 1000, 4999 } do
      local stage, input, refused, given = new_stage {}, { name = "file" }, {}, {}
      for first = 1, #times, size do
        add(stage, input, { unpack(times, first, math.min(first + size - 1, #times)) }, first, refused)
        drain(stage, given)
      end
      assert.same({ 1, "late" }, { count_of(refused), refused[140000].kind })
      assert.same({ 50000, 150000, 50001 }, { unpack(given, 50000, 50002) })
      assert.is_true(stage:count() < 110000)
    end
  end)

  it("believes a time far ahead only after 100 more, and then goes on from it", function()
    local stage, input = new_stage { lateness = 0 }, { name = "file" }
    add(stage, input, { 1, 2 }, 1)
    add(stage, input, sequence(1e8, 1e8 + 99), 3)
    assert.same({ 1, 2 }, drain(stage, {}))
    add(stage, input, { 1e8 + 100 }, 103)
    assert.same(sequence(3, 103), drain(stage, {}))
    assert.equal("late", add(stage, input, { 3 }, 104)[104].kind)
  end)

  it("makes no neighbour of a time far ahead late, also if that comes first", function()
    local stage, input = new_stage { lateness = 0 }, { name = "file" }
    assert.same({}, add(stage, input, { 5e8, 1, 2, 6e8, 3 }, 1))
    stage:finish()
    assert.same({ 2, 3, 5, 1, 4 }, drain(stage, {}))
  end)

  it("holds a bounded number of events that are all far apart", function()
    local stage, input = new_stage { lateness = 0 }, { name = "file" }
    add(stage, input, sequence(2e10, 2e10 + 1000 * 864e5, 864e5), 1)
    drain(stage, {})
    assert.is_true(stage:count() <= 202)
  end)

  it("stops wanting an input that is far ahead of another", function()
    local stage, ahead, behind = new_stage { lateness = 0 }, { name = "ahead" }, { name = "behind" }
    add(stage, behind, { 1, 2 }, 1)
    for first = 1, 100000, 5000 do
      assert.is_true((select(2, stage:need_of(ahead))))
      add(stage, ahead, sequence(first + 10, first + 5009), first)
      drain(stage, {})
    end
    assert.same({ 100010, false }, { stage:need_of(ahead) })
    assert.same({ 2, true }, { stage:need_of(behind) })
  end)
end)
