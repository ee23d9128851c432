local cep = require "eddy.cep"
local testing = require "eddy.testing"

local TEN = 1772359200000 -- 2026-03-01T10:00:00Z

---The times that a rule reads, less TEN, and the failures.
local function read(options, ...)
  local events = {}
  for index, value in ipairs { ... } do
    events[index] = { at = { time = value }, n = index }
  end
  options.time, options.on, options.lateness = options.time or "at.time", {}, "all"
  options.run = function(event) return { event.n, cep.now() - TEN } end
  local results, failures = testing.feed(cep.rule("at", options), events)
  local times = {}
  for _, result in ipairs(results) do
    times[result[1]] = result[2]
  end
  return times, failures
end

local function refusal(options, value)
  local _, failures = read(options, value)
  assert.equal("invalid", failures[1].kind)
  return failures[1].message
end

describe("an event's time", function()
  for _, time in ipairs { "at.time", function(event) return event.at.time end } do
    it("is read as logs spell it, by a " .. type(time), function()
      local spellings = {
        "2026-03-01T10:00:00Z",
        "2026-03-01 10:00:00,000",
        "2026-03-01T11:00:00+01",
        "2026-03-01 10:00:00 UTC",
        "2026/03/01 10:00",
        "01/Mar/2026:11:00:00 +0100",
        "Sun, 01 Mar 2026 05:00:00 -0500",
        "Mar  1 10:00:00",
        "1772359200000",
        TEN,
      }
      assert.same({ 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 }, (read({ time = time }, unpack(spellings))))
    end)
  end

  it("is in its unit, also in a string and past 2^53", function()
    assert.same({ 1005, 1005 }, (read({ unit = "s" }, 1772359201.005, "1772359201.005")))
    assert.same({ 0.5, 0.5 }, (read({ unit = "ns" }, 1772359200000500000LL, "1772359200000500000")))
  end)

  it("is in the zone if it names none, and in the nearer of an hour that comes twice", function()
    local berlin = { zone = "Europe/Berlin" }
    assert.same({ 0, 0, 0 }, (read(berlin, "2026-03-01 11:00:00", "2026-03-01 11:00:00 CET", "2026-03-01T10:00:00Z")))
    local times =
      read(berlin, "2026-10-25 01:59:00", "2026-10-25 02:30:00", "2026-10-25 02:59:00", "2026-10-25 02:01:00")
    assert.same(
      { 31, 60, 62 },
      { (times[2] - times[1]) / 6e4, (times[3] - times[1]) / 6e4, (times[4] - times[1]) / 6e4 }
    )
  end)

  it("goes into the next year when syslog's months begin again", function()
    local times = read({}, "2025-12-31T23:59:58Z", "Dec 31 23:59:59", "Jan  1 00:00:01", "Dec 31 23:59:57")
    assert.same({ 1000, 3000, -1000 }, { times[2] - times[1], times[3] - times[1], times[4] - times[1] })
  end)

  it("is read by time_format, also from a number", function()
    assert.same({ 0 }, (read({ time_format = "%d.%m.%Y %H:%M", zone = "Europe/Berlin" }, "01.03.2026 11:00")))
    assert.same({ 0, 0 }, (read({ time_format = "%Y%m%d%H" }, 2026030110, "2026030110")))
  end)

  it("fails with the option that would read it", function()
    assert.matches("time_format = ", refusal({}, "03/01/2026"))
    assert.matches('unit = "s"', refusal({}, "1772359200"))
    assert.matches("zone = ", refusal({}, "2026-03-01 11:00:00 CET"))
    assert.matches("does not fit time_format", refusal({ time_format = "%Y%m%d" }, 20261301))
    assert.matches("neither epoch milliseconds", refusal({}, true))
  end)

  it("has its options checked where the rule is declared", function()
    local function declare(options)
      options.on, options.run = {}, print
      return tostring(select(2, pcall(cep.rule, "bad", options)))
    end
    assert.matches("zone must be a time zone", declare { time = "t", zone = "Berlin" })
    assert.matches('or "all"', declare { time = "t", lateness = "some" })
    assert.matches("time_format needs time", declare { time_format = "%Y" })
  end)
end)
