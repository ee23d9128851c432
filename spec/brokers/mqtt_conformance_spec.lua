describe("an MQTT topic", function()
  require "spec.support.conformance"(it, assert, {
    from = '"mqtt:jobs/+?client=c"',
    has_positions = true,
    shell = function()
      -- The session exists before the first message does.
      return require("spec.support.mqtt").START
        .. [[
        serve; subscribe jobs/+ -c -i c -E; touch sent
        put() { tee -a sent | publish jobs/a -l; }
        pending() { echo $(($(wc -l <sent) - $(settled 2>/dev/null))); }
        failures() { eddy queue peek subject-poison; }
        away() { unserve; }
        back() { serve; }
      ]]
    end,
  })
end)
