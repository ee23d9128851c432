local formats = require "spec.support.formats"
local json = require "eddy.json"

local function event(address, line) return json.copy(json.decode(formats.events(address, line .. "\n")[1])) end

describe("syslog", function()
  it("is read as daemons write it", function()
    assert.same(
      { time = "Mar  1 10:00:00", host = "gate", app = "sshd", pid = 701, message = "Failed password: x" },
      event("in?format=syslog", "Mar  1 10:00:00 gate sshd[701]: Failed password: x")
    )
    assert.same({
      time = "2026-03-01T10:00:00.5+01:00",
      host = "gate",
      app = "kernel",
      message = "up",
      facility = 4,
      severity = 2,
    }, event("in?format=syslog", "<34>2026-03-01T10:00:00.5+01:00 gate kernel: up"))
  end)

  for line, expected in pairs {
    ["<30>Mar  1 10:00:00 2026 gate app: up"] = { "Mar  1 10:00:00 2026", "gate", "app", 6 },
    ["<30>Mar  1 10:00:00 UTC gate app: up"] = { "Mar  1 10:00:00 UTC", "gate", "app", 6 },
    ["<189>12: *Mar  1 10:00:00.123: %SYS-5-A: up"] = { "Mar  1 10:00:00.123", false, "%SYS-5-A", 5 },
    ["<166>Mar 01 2026 10:00:00 gate : %ASA-6-1: up"] = { "Mar 01 2026 10:00:00", "gate", "%ASA-6-1", 6 },
    ["Mar  1 10:00:00 gate daemon.err app[2]: up"] = { "Mar  1 10:00:00", "gate", "app", 3 },
    ["Sun Mar  1 10:00:00 2026 user.info app: up"] = { "Sun Mar  1 10:00:00 2026", false, "app", 6 },
  } do
    it("is read as a device writes it: " .. line, function()
      local found = event("in?format=syslog", line)
      assert.same(expected, { found.time, found.host or false, found.app, found.severity })
      assert.equal("up", found.message)
    end)
  end

  it("is read as RFC 5424 has it", function()
    local found =
      event("in?format=syslog", [[<165>1 2026-03-01T10:00:00Z gate app - ID47 [origin a="x\]y" b="2"] hello]])
    assert.same({ origin = { a = "x]y", b = "2" } }, found.data)
    assert.same({ "ID47", "hello", 20, 5 }, { found.id, found.message, found.facility, found.severity })
    assert.is_nil(found.pid)
  end)
end)

describe("an access log", function()
  local COMMON = '192.0.2.1 - ada [01/Mar/2026:10:00:00 +0100] "GET /a?b=\\"c\\" HTTP/1.1" 200 -'

  it("is common or combined", function()
    local wanted = { ip = "192.0.2.1", user = "ada", time = "01/Mar/2026:10:00:00 +0100", status = 200 }
    wanted.method, wanted.path, wanted.protocol = "GET", '/a?b="c"', "HTTP/1.1"
    assert.same(wanted, event("in?format=access", COMMON))
    wanted.agent = "curl/8 (x)"
    assert.same(wanted, event("in?format=access", "example.org:443 " .. COMMON .. ' "-" "curl/8 (x)" 0.25'))
  end)

  it("may have a prefix before the client", function()
    for _, prefix in ipairs { "example.org ", "web-1  | ", "Mar  1 10:00:00 gate nginx: " } do
      local found = event("in?format=access", prefix .. COMMON)
      assert.same({ "192.0.2.1", "ada" }, { found.ip, found.user })
    end
  end)

  it("never takes the client from a user's name", function()
    local found = event("in?format=access", (COMMON:gsub("192.0.2.1 %- ada", "host.example - 192.0.2.9 - x")))
    assert.same({ "host.example", "192.0.2.9 - x" }, { found.ip, found.user })
  end)

  it("gives what is no request line as the path", function()
    local found = event("in?format=access", '::1 - - [01/Mar/2026:10:00:00 +0100] "\\x16\\xfe" 400 0')
    assert.same({ "::1", "\\x16\\xfe", 400 }, { found.ip, found.path, found.status })
  end)

  it("loses only a line that is cut short", function()
    local result = formats.read("in?format=access", COMMON:sub(1, 60) .. "\n" .. COMMON .. "\n")
    assert.same({ 1, 1, 1 }, { #result.lines, #result.failed, result.failed[1].id })
  end)
end)

describe("logfmt", function()
  it(
    "types what is not quoted",
    function()
      assert.same(
        { n = 2, text = '2 "a"', id = "007", flag = true, zip = "150" },
        event("in?format=logfmt&text=zip", 'n=2 text="2 \\"a\\"" id=007 flag none= zip=150')
      )
    end
  )
end)

describe("text", function()
  it("has the named groups of `pattern` as fields, and a line that does not fit fails alone", function()
    local result = formats.read([[in?pattern=^(?<level>[A-Z]+) (?<ms>\d+)(?<rest>.*)]], "WARN 12\nnoise\nINFO 007 x\n")
    assert.same({ '{"level":"WARN","ms":12,"rest":null}', '{"level":"INFO","ms":"007","rest":" x"}' }, result.lines)
    assert.same({ 2, "noise" }, { result.failed[1].id, result.failed[1].raw })
  end)

  it("joins lines to the one that `starts` is found in", function()
    local lines = formats.events([[in?starts=^\d]], "1 failed\r\n  at a\r\n\r\n  at b\r\n2 ok")
    assert.same({ '{"line":"1 failed\\n  at a\\n\\n  at b"}', '{"line":"2 ok"}' }, lines)
  end)

  it("fails only the line on which a pattern backtracks", function()
    local result = formats.read("in?pattern=^(?<a>(a+)+)$", ("a"):rep(60) .. "b\naa\n")
    assert.same({ '{"a":"aa"}' }, result.lines)
    assert.matches("match limit", result.failed[1].error.message)
  end)
end)

describe("a wrong format", function()
  for address, expected in pairs {
    ["in"] = "looks like syslog, not JSON; read it with format=syslog",
    ["in?format=access"] = "looks like syslog, not access",
    ["in?format=yaml"] = "format",
    ["in?pattern=(?<a>"] = "pattern is no regular expression",
    ["in?pattern=a"] = "pattern has no named group",
    ["in?format=syslog&each=a"] = "each goes with format=json",
    ["in?encoding=klingon"] = "klingon",
  } do
    it("gets one message: " .. address, function()
      local result = formats.read(address, ("Mar  1 10:00:00 gate cron: ran\n"):rep(9))
      assert.matches(expected, result.stderr, 1, true)
      assert.same({ true, 0, 0 }, { result.status > 0, #result.lines, #result.failed })
    end)
  end
end)
