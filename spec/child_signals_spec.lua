local mqtt = require "spec.support.mqtt"
local nats = require "spec.support.nats"
local run = require "spec.support.run"

-- Prints the status of a `yes` whose reader has gone, as each way to start a child gives it.
local APP = [[eddy.main(function()
  if eddy.args[1] then eddy.write(eddy.args[1], 1) end
  local command = "(yes; echo $? >>statuses) | true"
  os.execute(command)
  io.popen(command):close()
  eddy.process.run { "sh", "-c", command }
  io.write(eddy.fs.read "statuses")
end)]]

local KILLED_BY_SIGPIPE = { "141", "141", "141" }

describe("a child process is ended by a broken pipe", function()
  it("however it was started", function() assert.same(KILLED_BY_SIGPIPE, run.output(APP, { flags = "" })) end)

  it("after NATS has been used, whose library ignores that signal", function()
    local result = run.app(APP, { shell = nats.SHELL .. "serve; eddy run app.lua -- nats:a" })
    assert.same(KILLED_BY_SIGPIPE, result.lines, result.stderr)
  end)

  it("after MQTT has been used, whose library does so too", function()
    local result = mqtt.run(APP, "serve; eddy run app.lua -- mqtt:a")
    assert.same(KILLED_BY_SIGPIPE, result.lines, result.stderr)
  end)
end)
