describe("a Kafka topic", function()
  require "spec.support.conformance"(it, assert, {
    from = '"kafka:jobs?group=g"',
    -- Each start takes the mock three seconds, so these kills are left to `make crash-test`.
    has_positions = os.getenv "KILLS" ~= nil,
    most_kills = 10,
    shell = function()
      -- Three messages in a row share a key, and so a partition.
      return require("spec.support.kafka").START
        .. [[
        put() { awk -F'[:}]' '{ print int(($2 - 1) / 3) "|" $0 }' | produce jobs -K'|'; }
        pending() { ask pending jobs g; }
        failures() { consume jobs-poison; }
        away() { mock down; }
        back() { mock up; }
      ]]
    end,
  })
end)
