-- Runs a durable rule named "order" on the queue `in`, through a shell script of deploys, crashes and commands.
local SHELL = require("spec.support.queues").SHELL
local run = require "spec.support.run"

local workflows = {}

-- `feed placed:1 paid:1` pushes events by type and key. `up` starts the app and `crash` kills it. `reaches KEY TEXT`
-- waits until `eddy instances` shows that text for the key, and `gone KEY` until it shows nothing. States and results
-- show before their commit. `committed` waits for that, by a command that changes nothing.
local STEPS = SHELL
  .. [[
  feed() { for each in "$@"; do echo "{\"type\":\"${each%:*}\",\"id\":${each#*:}}"; done | push in; }
  ask() { eddy "$1" order "${@:2}" --pid $consumer; }
  up() { start --from queue:in --to out --threads 2; await 'ask instances >/dev/null 2>&1'; }
  crash() { await '[ $(total in) = 0 ]'; kill -9 $consumer; wait $consumer 2>/dev/null; }
  reaches() { await "ask instances $1 --json | grep -q '$2'"; }
  gone() { await "[ -z \"\$(ask instances $1 --json)\" ]"; }
  committed() { ask resume nobody >/dev/null; }
  results() { await "[ \$(wc -l <out) -ge $1 ]"; }
  touch out calls log
]]

-- `act` notes a call in the file `calls`, and fails while the file `down-NAME` exists.
local PRELUDE = [[
  local cep = require "eddy.cep"
  local function act(name, id)
    if io.open("down-" .. name) then error(name .. " is down", 0) end
    eddy.fs.append("calls", name .. "\n")
    eddy.fs.append("ids", name .. " " .. tostring(id) .. "\n")
    return name
  end
  local function step(name) return cep.step(name, function(id) return act(name, id) end, { attempts = 1 }) end
  local function undo(name) cep.undo(function(id) act(name, id) end, { attempts = 1 }) end
  local function order(run, given)
    given = given or {}
    given.key, given.on, given.run, given.scheduler = "id", { type = "placed" }, run, os.getenv "SCHEDULER"
    return cep.rule("order", given)
  end
]]

---`files` that end in `.lua` and begin with `v` are later versions of the app.
function workflows.story(source, script, files, scheduler)
  files = files or {}
  for name, text in pairs(files) do
    if name:find "^v.*%.lua$" then files[name] = PRELUDE .. text end
  end
  local shell = STEPS .. (scheduler and "export SCHEDULER=" .. scheduler .. "\n" or "") .. script
  local result = run.app(PRELUDE .. source, { shell = shell, files = files, keep = { "out", "calls", "log", "ids" } })
  assert(result.stderr == "", result.stderr .. result.files.log)
  return {
    results = table.concat(run.lines((result.files.out:gsub('"', ""))), " "),
    calls = table.concat(run.lines(result.files.calls), " "),
    ids = run.lines(result.files.ids or ""),
    log = result.files.log,
    said = result.lines,
  }
end

return workflows
