local Schedule = require "eddy.time.schedule"
local eddy = require "eddy"
local run = require "spec.support.run"

local json, time = eddy.json, eddy.time

local function message_of(action, ...)
  local ok, err = pcall(action, ...)
  assert.is_false(ok)
  return tostring(err)
end

-- Each question is a function of time_reference.py, a zone, and more arguments.
local function ask_python(questions)
  local lines = {}
  for index, question in ipairs(questions) do
    lines[index] = json.encode(question)
  end
  local files = { ["reference.py"] = run.read "spec/library/time_reference.py" }
  local result = run.shell("python3 reference.py", { files = files, input = lines })
  assert.equal("", result.stderr)
  return run.records(result.stdout)
end

-- Among them are changes at midnight, of half an hour, of two hours, and of a whole day.
local ZONES = {
  ["Europe/Berlin"] = { 1996, 2026, 2050 },
  ["America/New_York"] = { 1969, 2026 },
  ["America/Havana"] = { 2026 },
  ["America/Santiago"] = { 2026 },
  ["Australia/Lord_Howe"] = { 2026 },
  ["Antarctica/Troll"] = { 2026 },
  ["Pacific/Chatham"] = { 2026 },
  ["Pacific/Apia"] = { 2011 },
}

local function clock_changes()
  local questions, changes = {}, {}
  for zone, years in pairs(ZONES) do
    for _, year in ipairs(years) do
      questions[#questions + 1] = { "changes", zone, year }
    end
  end
  for index, instants in ipairs(ask_python(questions)) do
    for _, at in ipairs(instants) do
      changes[#changes + 1] = { zone = questions[index][2], at = at }
    end
  end
  assert.is_true(#changes >= 22)
  return changes
end

local function agree(questions, answers)
  for index, wanted in ipairs(ask_python(questions)) do
    assert.equal(json.encode(wanted), json.encode(answers[index]), json.encode(questions[index]))
  end
end

describe("around changes of the clocks", function()
  local changes = clock_changes()

  it("eddy.time agrees with zoneinfo", function()
    local questions, answers = {}, {}
    for _, change in ipairs(changes) do
      local zone = change.zone
      for _, distance in ipairs { -86400, -7200, -3600, -1800, -1, 0, 1, 1799, 3599, 3600, 7200, 43200 } do
        local at = (change.at + distance) * 1000
        local f = time.fields(at, zone)
        questions[#questions + 1] = { "describe", zone, at / 1000 }
        answers[#answers + 1] = {
          time.format(at, nil, zone),
          time.format(at, "%a %d %b %Y %I:%M %p %Z %z", zone),
          { f.year, f.month, f.day, f.hour, f.minute, f.second, f.weekday, f.yearday, f.offset / 1000 },
          time.floor(at, "1d", zone) / 1000,
        }
        -- By the old offset, so that some of these are times that the clocks skip.
        local shown = at + time.fields(change.at * 1000 - 1, zone).offset
        local text, format = time.format(shown, "%F %T"), "%d.%m.%Y %H:%M:%S"
        questions[#questions + 1] = { "instant", zone, text }
        answers[#answers + 1] = time.parse(text, { zone = zone }) / 1000
        assert.equal(answers[#answers] * 1000, time.parse(time.format(shown, format), { format = format, zone = zone }))
      end
    end
    agree(questions, answers)
  end)

  it("a schedule agrees with zoneinfo", function()
    local questions, answers, all_hours = {}, {}, {}
    for hour = 0, 23 do
      all_hours[hour + 1] = hour
    end
    for _, change in ipairs(changes) do
      for _, hours in ipairs { { 0 }, { 1 }, { 2 }, { 1, 2, 3 }, { 23 }, all_hours } do
        for _, minutes in ipairs { { 0 }, { 30 }, { 15, 45 } } do
          local text = ("%s %s * * *"):format(table.concat(minutes, ","), table.concat(hours, ","))
          local schedule = Schedule.new("test", text, require("eddy.base.zone").load(change.zone))
          local start, stop, due = change.at - 2 * 86400, change.at + 2 * 86400, {}
          local at = schedule:next(start * 1000)
          while at <= stop * 1000 do
            due[#due + 1], at = at / 1000, schedule:next(at)
          end
          assert.equal(due[#due] * 1000, schedule:last_between(start * 1000, stop * 1000))
          questions[#questions + 1], answers[#answers + 1] = { "due", change.zone, minutes, hours, start, stop }, due
        end
      end
    end
    agree(questions, answers)
  end)
end)

describe("eddy.time", function()
  local MARCH = 1772359200000

  it("writes RFC 3339, and formats", function()
    assert.equal("2026-03-01T10:00:00Z", time.format(MARCH))
    assert.equal("2026-03-01T15:30:00.250+05:30", time.format(MARCH + 250.5, nil, "+05:30"))
    assert.equal("1969-12-31T23:59:59.999Z", time.format(-1))
    assert.equal("250 250500 %L", time.format(MARCH + 250.5, "%L %f %%L"))
    assert.equal(("2026"):rep(100), time.format(MARCH, ("%Y"):rep(100)))
  end)

  it("reads formats", function()
    for format, text in pairs {
      ["%Y%m%d%H%M%S"] = "20260301110000",
      ["%m/%d/%y %I:%M %p"] = "3/1/26 11:00 AM",
      ["%F %T.%f %z"] = "2026-03-01 07:00:00.000 -03:00",
      ["%e %B %Y %R %Z"] = " 1 March 2026 10:00 UTC",
      ["%s"] = "1772359200",
    } do
      assert.equal(MARCH, time.parse(text, { format = format, zone = "Europe/Berlin" }), format)
    end
    local given = { format = "%F %R %Z", zone = "Europe/Berlin" }
    assert.equal(3600000, time.parse("2026-10-25 02:30 CET", given) - time.parse("2026-10-25 02:30 CEST", given))
    assert.equal(MARCH, time.parse(tostring(MARCH)))
    assert.equal(MARCH + 125, time.parse("at 1772359200.125", { format = "at %s.%L" }))
    given.zone = "America/Sao_Paulo"
    assert.equal(3600000, time.parse("2011-02-19 23:37 -03", given) - time.parse("2011-02-19 23:37 -02", given))
  end)

  it("heeds AM and PM also where the hour is %H", function()
    for text, hour in pairs {
      ["03:00 PM"] = 15,
      ["03:00 AM"] = 3,
      ["12:00 AM"] = 0,
      ["12:00 PM"] = 12,
      ["15:00 PM"] = 15,
    } do
      assert.equal(hour * 3600000, time.parse("1970-01-01 %H " .. text, { format = "%F %%H %R %p" }), text)
    end
  end)

  it("reads times whose month is a name, as the same format would", function()
    math.randomseed(1)
    for _, format in ipairs {
      "%d/%b/%Y:%T %z",
      "%a, %d %b %Y %T %z",
      "%-d %b %Y %T %z (%Z)",
      "%d-%b-%Y %T.%L",
      "%B %-d, %Y %T %Z",
      "%a %b %e %T %Z %Y",
    } do
      for _ = 1, 200 do
        local at = math.random(0, 40000) * 86400000 + math.random(4 * 3600, 23 * 3600) * 1000
        assert.equal(at, time.parse(time.format(at, format, "Europe/Berlin"), { zone = "Europe/Berlin" }), format)
      end
    end
    assert.equal(MARCH, time.parse "Sun, 01 Mar 2026 05:00 EST")
    for _, text in ipairs {
      "Mar 32 10:00:00",
      "29 Feb 2026 10:00:00",
      "1 Marc 2026 10:00:00",
      "Mar 1",
      "1/Mar-2026:10:00",
    } do
      assert.is_false(pcall(time.parse, text), text)
    end
  end)

  it("puts a time with no year in the last year, or nearest to its neighbour", function()
    local C = require("eddy.base.host").bind("base/clock", "value/time_text")
    local now = math.floor(C.clock_epoch_ms() / 1000) * 1000
    for days = 0, 360, 9 do
      local at = now - days * 86400000
      assert.equal(at, time.parse(time.format(at, "%b %e %T")))
      assert.equal(at, time.parse(time.format(at, "%d.%m. %T"), { format = "%d.%m. %T" }))
    end
    local function near(text, neighbour) return time.format(C.time_parse(text, #text, nil, time.parse(neighbour))) end
    assert.equal("2027-01-01T00:00:01Z", near("Jan  1 00:00:01", "2026-12-31T23:59:59Z"))
    assert.equal("2026-12-31T23:59:59Z", near("Dec 31 23:59:59", "2027-01-01T00:00:01Z"))
    assert.equal("2024-02-29T00:00:00Z", near("Feb 29 00:00:00", "2025-03-01"))
  end)

  it("floors to hours, weeks, months and years", function()
    local function floored(text, size, zone) return time.format(time.floor(time.parse(text), size, zone), nil, zone) end
    assert.equal("2026-03-01T15:00:00+05:30", floored("2026-03-01T10:00:00Z", "1h", "Asia/Kolkata"))
    assert.equal("2026-10-25T02:00:00+01:00", floored("2026-10-25T02:30:00+01:00", "1h", "Europe/Berlin"))
    assert.equal("2026-02-23T00:00:00Z", floored("2026-03-01T10:00:00Z", "week"))
    assert.equal("2026-04-01T00:00:00+02:00", floored("2026-03-31T22:30:00Z", "month", "Europe/Berlin"))
    assert.equal("2026-01-01T00:00:00+01:00", floored("2026-07-01T10:00:00Z", "year", "Europe/Berlin"))
  end)

  it("names what is wrong", function()
    assert.matches('"03/01/2026" is no known time; give its format', message_of(time.parse, "03/01/2026"))
    assert.matches("epoch seconds", message_of(time.parse, "1772359200"))
    assert.matches("does not fit", message_of(time.parse, "2026-02-30", { format = "%F" }))
    assert.matches("does not fit", message_of(time.parse, "2026 EST", { format = "%Y %Z" }))
    assert.matches("without %%j", message_of(time.parse, "2026 60", { format = "%Y %j" }))
    assert.matches('unknown option "zoen"', message_of(time.parse, "2026-03-01", { format = "%F", zoen = "UTC" }))
    for _, zone in ipairs { "Europe/Berln", "Europe", "/etc/passwd", "../zoneinfo/UTC", "" } do
      assert.matches('the zone must be a time zone.*got "' .. zone, message_of(time.fields, 0, zone))
    end
    assert.matches("must be epoch milliseconds", message_of(time.format, 0 / 0))
    assert.matches("the size must be", message_of(time.floor, 0, 0))
  end)
end)

describe("a schedule", function()
  local function following(text)
    local schedule, at, found = Schedule.new("test", text), time.parse "2026-03-01T10:00:00Z", {}
    for index = 1, 3 do
      at = schedule:next(at)
      found[index] = time.format(at, "%a %y-%m-%d %T")
    end
    return table.concat(found, ", ")
  end

  it("has ranges, steps, names and shorthands", function()
    for text, wanted in pairs {
      ["*/25 9-10 * * *"] = "Sun 26-03-01 10:25:00, Sun 26-03-01 10:50:00, Mon 26-03-02 09:00:00",
      ["0 8 * * FRI-sun"] = "Fri 26-03-06 08:00:00, Sat 26-03-07 08:00:00, Sun 26-03-08 08:00:00",
      ["0 0 3 * 1"] = "Mon 26-03-02 00:00:00, Tue 26-03-03 00:00:00, Mon 26-03-09 00:00:00",
      ["0 0 29 feb *"] = "Tue 28-02-29 00:00:00, Sun 32-02-29 00:00:00, Fri 36-02-29 00:00:00",
      ["5/30 * * * * *"] = "Sun 26-03-01 10:00:05, Sun 26-03-01 10:00:35, Sun 26-03-01 10:01:05",
      ["@monthly"] = "Wed 26-04-01 00:00:00, Fri 26-05-01 00:00:00, Mon 26-06-01 00:00:00",
    } do
      assert.equal(wanted, following(text))
    end
  end)

  it("refuses what is malformed or never due", function()
    for text, fault in pairs {
      ["* * * *"] = "needs five fields",
      ["60 * * * *"] = 'has the minute "60"',
      ["*/90 * * * *"] = "has the minute",
      ["* 5-1 * * *"] = "has the hour",
      ["* * 1, * *"] = "has the day",
      ["* * * * monday"] = "has the weekday",
      ["0 0 30 2 *"] = "never comes",
    } do
      assert.matches(fault, message_of(Schedule.new, "test", text))
    end
  end)
end)

it("json.type names each kind of value", function()
  for _, text in ipairs { "{}", '{"a":null}', "[]", "[null]", '"x"', "1.5", "18446744073709551615", "false", "null" } do
    local wanted = ({ ["{"] = "object", ["["] = "array", ['"'] = "string", f = "boolean", n = "null" })[text:sub(1, 1)]
    assert.equal(wanted or "number", json.type(json.decode(text)))
  end
  assert.same({ "object", "array", "object" }, { json.type {}, json.type { 1, 2 }, json.type { [2] = 1 } })
  assert.equal("null", json.type(nil))
  assert.matches("is no JSON value", message_of(json.type, print))
end)
