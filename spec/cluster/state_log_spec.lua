local cluster = require "spec.support.cluster"

describe("a partition's log", function()
  it("loads a commit of several records whole, although reads fail between them", function()
    local result = cluster.run(
      [[
      local JetStream, StateLog = require "eddy.connectors.nats.jetstream", require "eddy.cluster.state_log"
      local settings = require "eddy.cluster.settings"
      eddy.main(function()
        local jetstream, is_stored = JetStream.new(settings.url, "the spec", "release"), false
        local config = { name = settings.state.stream, subjects = { settings.state.prefix .. ">" } }
        require("eddy.connectors.nats.streams").make(jetstream, config)
        local function claim()
          local log = StateLog.new(jetstream, 0, function() return true end, error)
          log:claim()
          return log
        end
        local changes = require("string.buffer").new():encode("space"):encode("key"):encode(("x"):rep(2500000))
        claim():add(changes:get(), function() is_stored = true end)
        while not is_stored do eddy.sleep(5) end
        local reads = 0
        function jetstream.try_read(...)
          reads = reads + 1
          if reads % 2 == 0 then return "no answer", {}, false end
          return JetStream.try_read(...)
        end
        print(#((claim().spaces.space or {}).key or ""))
      end)
    ]],
      "serve; eddy run app.lua --cluster $NATS_URL 2>a.log; echo $?"
    )
    assert.same({ "2500000", "0" }, result.lines, result.logs)
  end)
end)
