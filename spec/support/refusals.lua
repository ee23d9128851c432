-- Adds a test for each case of { flags, environment, pattern }: a broker's settings that must be refused with such a
-- message, which does not show the password "sesame". `broker` is spec.support.kafka or spec.support.mqtt.
return function(it, assert, broker, cases)
  for _, case in ipairs(cases) do
    local flags, environment, pattern = unpack(case)
    it(("are refused for %s %s"):format(environment, flags), function()
      local result = broker.run("", ("%s eddy run copy.lua %s </dev/null"):format(environment, flags))
      assert.not_equal(0, result.status)
      assert.matches(pattern, result.stderr)
      assert.not_matches("sesame", result.stderr)
    end)
  end
end
