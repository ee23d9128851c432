-- Runs the sample commands of docs/inspecting.md beside a host, and compares what they print.
local hosted = require "spec.support.hosted"
local run = require "spec.support.run"

local IDLE = 'local eddy = require "eddy"; eddy.main(function() eddy.sleep "1h" end)'

local FILES = {
  ["alerts.lua"] = IDLE,
  ["orders.lua"] = [[require("eddy").loop("orders", { from = "orders.jsonl?follow=true", to = "out.jsonl",
    script = function(order) return { id = order.id } end })]],
  ["orders.jsonl"] = ('{"id":1}\n'):rep(16),
  ["bank.lua"] = [[local eddy = require "eddy"
    local Auditor = eddy.actor("Auditor", { on = { check = function() print "checking"; eddy.sleep "1h" end } })
    local Session = eddy.actor("Session", { otherwise = function() end })
    local Account = eddy.actor("Account", {
      init = function(self) self.balance = 100 end,
      on = {
        deposit = function(self, amount) self.balance = self.balance + amount; return self.balance end,
        audit = function()
          local auditor = Auditor:with { name = "audit" }:spawn()
          for _ = 0, 14 do auditor:tell "check" end
        end,
      },
    })
    eddy.main(function()
      Account:with { name = "savings", scheduler = "pool" }:spawn():ask "audit"
      for _ = 1, 1000 do Session:spawn() end
      print "ready"
      eddy.sleep "1h"
    end)]],
}

local BANK = "start bank.lua --threads 1; await 'grep -q ready host.out && grep -q checking host.out'\n"

-- By subcommand: a script in which %s is the manual's whole command, and which prints what the user would see.
local SCRIPTS = {
  ui = "start alerts.lua; %s >shown & await '[ -s shown ]'; head -n 1 shown",
  top = 'start orders.lua; start alerts.lua; %s 2>&1 | sed "s|$(pwd -P)|/srv/shop|"',
  ps = BANK .. "%s",
  trace = [[start orders.lua; await '[ $(wc -l <out.jsonl) = 16 ]'
    %s >shown 2>err & await 'grep -q tracing err'
    echo '{"id":7,"amount":900}' >>orders.jsonl; await '[ $(wc -l <shown) = 2 ]'; cat shown]],
  repl = BANK .. [[open '%s'
    screen() { terminal capture-pane -p | grep . | sed -n '/^eddy>/,$p'; }
    prompts=1; ready() { await "[ \$(screen | grep -c '^eddy>') = $prompts ]"; }
    while IFS= read -r entry; do ready; enter "$entry"; prompts=$((prompts + 1)); done
    ready; screen | sed '$d']],
}

-- Only what differs from run to run.
local VARYING = {
  { "127%.0%.0%.1:%d+/%?token=" .. ("%x"):rep(48), "127.0.0.1:PORT/?token=TOKEN" },
  { "%-%-pid %d+ +", "--pid PID " },
  { "pid %d+  up [%w.]+  cpu [%w.]+  memory [%w.]+", "pid PID  up TIME  cpu TIME  memory SIZE" },
  { "%d%d:%d%d:%d%d%.%d%d%d", "TIME" },
}

local function masked(text)
  for _, varying in ipairs(VARYING) do
    text = text:gsub(unpack(varying))
  end
  -- The order of hosts follows from their pids.
  return (text:gsub("(  %-%-pid PID orders[^\n]*\n)(  %-%-pid[^\n]*\n)", "%2%1"))
end

describe("docs/inspecting.md", function()
  for command, shown in run.read("docs/inspecting.md"):gmatch "```%w*\n%$ ([^\n]*)\n(.-)```" do
    it("shows what `" .. command .. "` prints", function()
      local entries = {}
      for entry in shown:gmatch "eddy> ([^\n]*)" do
        entries[#entries + 1] = entry
      end
      local result =
        hosted("", SCRIPTS[command:match "^eddy (%a+)"]:format(command), { files = FILES, input = entries })
      assert.equal(masked(shown), masked(result.stdout), result.stderr)
    end)
  end
end)
