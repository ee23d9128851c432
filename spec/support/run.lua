-- Runs the binary under test from end to end, each time in a folder of its own.
local ffi = require "ffi"

local run = {}

ffi.cdef "long readlink(const char *path, char *target, size_t size);"
local target = ffi.new "char[4096]"
run.binary = ffi.string(target, ffi.C.readlink("/proc/self/exe", target, 4096))

function run.quote(word) return "'" .. word:gsub("'", "'\\''") .. "'" end

function run.read(path)
  local file = io.open(path, "rb")
  if not file then return nil end
  local text = file:read "*a"
  file:close()
  return text
end

function run.write(path, text)
  local file = assert(io.open(path, "wb"))
  assert(file:write(text))
  assert(file:close())
end

function run.lines(text)
  local lines = {}
  for line in (text or ""):gmatch "([^\n]*)\n" do
    lines[#lines + 1] = line
  end
  return lines
end

function run.records(text)
  local records = run.lines(text)
  for index, line in ipairs(records) do
    records[index] = require("eddy.json").decode(line)
  end
  return records
end

-- A script outlives a write to a process that has ended. Only a condition's last try may complain, as what it looks at
-- often does not exist yet. sqlite3 waits for a lock, which even a reader meets while eddy opens its store.
local PRELUDE = [[
trap '' PIPE XFSZ
export EDDY_RUNTIME_DIR=$PWD/.hosts
sqlite3() { command sqlite3 -cmd '.timeout 9000' "$@"; }
await() { for _ in {1..3000}; do eval "$1" 2>/dev/null && return; sleep 0.01; done; eval "$1" || echo "never: $1" >&2; }
]]
local TIMED_OUT = 124
-- bash reports a job that the script has killed whenever it next looks, which may be after a redirection has ended.
local KILL_NOTICE = "%.script: line %d+: +%d+ Killed [^\n]*\n"

local function last_words(folder)
  local tails = assert(io.popen(("cd %s; tail -v -c 3000 .err .out *log *.err 2>/dev/null"):format(run.quote(folder))))
  return tails:read "*a", tails:close()
end

-- Runs a bash script in a new folder, in which `eddy` is the binary and `await CONDITION` waits for a shell condition.
-- given.files: name to text. given.input: standard input, as text or a list of lines. given.keep: files to read back.
-- Returns { status, stdout, stderr, lines, files }. Raises, with the logs, if the script waits for something in vain.
function run.shell(script, given)
  given = given or {}
  local folder = os.tmpname()
  os.remove(folder)
  assert(require("lfs").mkdir(folder))
  for name, text in pairs(given.files or {}) do
    if name:find "/" then os.execute("mkdir -p " .. run.quote(folder .. "/" .. name:match "^(.*)/")) end
    run.write(folder .. "/" .. name, text)
  end
  local input = given.input or ""
  run.write(folder .. "/.in", type(input) == "table" and table.concat(input, "\n") .. "\n" or input)
  run.write(folder .. "/.script", PRELUDE .. script)
  os.execute(
    ("cd %s && PATH=%s:$PATH timeout -k 1 %d bash .script <.in >.out 2>.err; echo $? >.status"):format(
      run.quote(folder),
      run.quote(run.binary:match "^(.*)/"),
      given.seconds or 60
    )
  )
  local result = {
    status = tonumber(run.read(folder .. "/.status")),
    stdout = run.read(folder .. "/.out"),
    stderr = run.read(folder .. "/.err"):gsub(KILL_NOTICE, ""),
    files = {},
  }
  result.lines = run.lines(result.stdout)
  for _, name in ipairs(given.keep or {}) do
    result.files[name] = run.read(folder .. "/" .. name)
  end
  local in_vain = (result.status == TIMED_OUT or result.stderr:find "never: ") and last_words(folder)
  os.execute("rm -rf " .. run.quote(folder))
  if in_vain then error(("status %d\n%s"):format(result.status, in_vain), 2) end
  return result
end

-- Runs `source` as app.lua, with `eddy` already required on its first line. Takes what `run.shell` takes, and
-- given.flags (default: the virtual clock), or given.shell, a whole script to run in place of `eddy run`.
function run.app(source, given)
  given = given or {}
  given.files = given.files or {}
  given.files["app.lua"] = 'local eddy = require "eddy"; ' .. source
  return run.shell(given.shell or "exec eddy run app.lua " .. (given.flags or "--clock virtual"), given)
end

-- The lines that the app prints. It must succeed and log nothing.
function run.output(source, given)
  local result = run.app(source, given)
  if result.status ~= 0 or result.stderr ~= "" then error(("status %d: %s"):format(result.status, result.stderr), 2) end
  return result.lines
end

-- As `run.output`, for the body of `eddy.main`.
function run.main(body, given) return run.output("eddy.main(function(...) " .. body .. "\nend)", given) end

return run
