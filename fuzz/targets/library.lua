-- Any text is read or refused cleanly as a time, a format, an encoding, a range, a key or a Lua pattern.
local cep = require "eddy.cep"
local compare = require "eddy.value.compare"
local eddy = require "eddy"
local expect = require "expect"

local crypto, time = eddy.crypto, eddy.time

return {
  seeds = {
    "Sun, 01 Mar 2026 10:00:00 +0100",
    "Mar  1 10:00:00",
    "%d.%m.%Y\n01.03.2026",
    "fd00::/8",
    "-42",
    "(%b[])",
    "(\0)",
  },
  words = "01/Mar/2026:10:00:00 CEST %Z %s %f YWI= 18446744073709551615 1.5e3 $1 ${name} %f[",
  check = function(input)
    local format, text = input:match "^(.-)\n(.*)$"
    expect.clean(time.parse, text or input, { format = format, zone = "Europe/Berlin" })
    for _, encoding in ipairs { "hex", "base64", "base64url" } do
      expect.clean(crypto.decode, input, encoding)
      expect.same(crypto.decode(crypto.encode(input, encoding), encoding), input)
    end
    expect.clean(cep.cidr, input)
    expect.same(tostring(compare.canonical(input)), input)
    if expect.clean(cep.like, input) then string.find("a(b)", input) end
    local named = eddy.regex "(?<name>a)|(b)"
    expect.clean(named.replace, named, "abc", input)
  end,
}
