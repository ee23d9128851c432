-- syslog, access, logfmt, text with `pattern` and `starts`, and JSON with `each`. Each reads every input, and gives
-- events that stand where they are said to, however the bytes are split.
local decoding = require "decoding"

local FORMATS = {
  decoding.format { format = "syslog" },
  decoding.format { format = "access" },
  decoding.format { format = "logfmt" },
  decoding.format { pattern = [[^(?<n>\d*) ?(?<word>\w+)?]], starts = [[^\S]] },
  decoding.format { each = "a.b" },
}

return {
  seeds = {
    "Mar  1 10:00:00 gate sshd[7]: up\n<34>2026-03-01T10:00:00Z kernel: x\n",
    '<165>1 2026-03-01T10:00:00Z gate app - ID [a b="c\\]\\"" d="é"][e] \239\187\191hello\n',
    'h:80 ::1, 1.2.3.4 - a b [01/Mar/2026:10:00:00 +0100] "GET /\\xc3\\xa9\\" HTTP/1.1" 200 - "-" "x"\r\n',
    'a=1 b="c\\n\\u00e9" d a=-0.10\n',
    "12 up\r\n  more\r\n\r\nnext\n",
    '{"x":[{"b":1}],"a":{"b":[1,{"c":"]"}],"d":2}}{"a":null}\n[{"a":{"b":[]}}]',
  },
  words = [[{"a":{"b":[ \x \" =" <0>1]],
  check = function(input)
    for _, format in ipairs(FORMATS) do
      decoding.check_places(input, decoding.steady_events(format, input))
    end
  end,
}
