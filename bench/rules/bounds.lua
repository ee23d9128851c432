-- Each event waits for a greater value, and all share one key.
local cep = require "eddy.cep"

return cep.rule("rise", {
  time = "ts",
  on = {},
  run = function(first) return cep.wait({ value = cep.gt(first.value) }, "1d").matched or nil end,
})
