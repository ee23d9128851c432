-- CSV. Each row stands where it is said to, and one that is written and read again is the same. The header may depend
-- on how much has arrived, so only a file with named columns must give the same rows however it is split.
local Encoder = require "eddy.format.encoder"
local decoding = require "decoding"
local expect = require "expect"
local json = require "eddy.json"

local GUESSED = { decoding.format { format = "csv" }, decoding.format { format = "tsv" } }
local NAMED = decoding.format { columns = "a,b,c", delimiter = ",", text = "a,b,c" }
local encoder = Encoder.new("fuzzed", { columns = "a\nb\nc\n" })

return {
  seeds = {
    'id,name\r\n1,"a ""b""\r\nc"\r\n2,\r\n',
    "Title\n\na;b;;a\n1,5;007;12e3;-1e+3\n;;;\n",
    "sep=|\na|b\n\"open|1\n2|'=x\n",
    "#fields\ta\tb\n#types\tx\ty\n1\t-\n",
    "\239\187\191a, b\r1, \255\r",
  },
  words = [[#Fields: sep= "" ","]],
  check = function(input)
    local guessed = GUESSED[#input % 4 == 3 and 2 or 1]
    for _, pieces in ipairs { { input }, expect.splits(input)[2] } do
      decoding.events(guessed, pieces)
    end
    decoding.check_places(input, decoding.events(guessed, { input }))
    for _, event in ipairs(decoding.steady_events(NAMED, input)) do
      -- A row that is blank or repeats the names is skipped, and so is a mark or a NUL at its start.
      local row = not event.is_broken and event.value
      if row and row.a and row.a:find "^%w" and row.a ~= "a" then
        local written = "x,x,x\n" .. assert(encoder:message(json.encode(row))) .. "\n"
        expect.same(decoding.events(NAMED, { written })[2].value, row)
      end
    end
  end,
}
