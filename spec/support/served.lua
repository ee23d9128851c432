-- Runs an app that listens on a port of the system's choice, and a client against it.
local lfs = require "lfs"
local run = require "spec.support.run"

local served = {}

-- `start NAME ARG...` runs `eddy run` with NAME.out and NAME.log, and sets $pid, $url and $port once it listens.
-- `opened` waits for the loops of $app, which open their sources only after their destinations, and so after a server.
-- `vacate` stops the plain HTTP server $pid, and keeps its $port for a later start. The server is the first to close a
-- connection, which then lingers for a minute, and meanwhile the system gives the port to nobody who asks for any.
served.START = ("export NODE_PATH=%s no_proxy='*'\n"):format(run.quote(lfs.currentdir() .. "/node_modules"))
  .. [[
trap 'kill -9 $(jobs -p) 2>/dev/null' EXIT
start() {
  local name=$1; shift
  : >$name.log
  eddy run "$@" >$name.out 2>$name.log & export pid=$!
  await "grep -q 'listens on' $name.log || ! kill -0 $pid"
  # With no port, the clients would go to their default ones.
  grep -q 'listens on' $name.log || { echo "never: $name listens" >&2; exit 1; }
  export port=$(sed -n 's/.*listens on .*:\([0-9]*\)$/\1/p' $name.log | head -1)
  export url=$(grep -q 'listens on https' $name.log && echo https || echo http)://127.0.0.1:$port
}
vacate() {
  { printf 'GET /vacate HTTP/1.0\r\n\r\n' >&3; cat <&3 >/dev/null; } 3<>/dev/tcp/127.0.0.1/$port
  kill $pid; wait $pid
}
opened() {
  eddy repl --pid $app -e 'local loops = require("eddy.runtime.declarations").all "loop"
    for _, loop in pairs(loops) do loop:await_open() end'
}
]]

-- Makes ca.pem, and NAME.pem and NAME.key for 127.0.0.1 for the names server, renewed and client.
served.CERTIFICATES = [[
key="-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
openssl req -x509 $key -subj /CN=test-ca -keyout ca.key -out ca.pem 2>/dev/null
for name in server renewed client; do
  openssl req -x509 $key -subj /CN=$name -addext subjectAltName=IP:127.0.0.1 -CA ca.pem -CAkey ca.key \
    -keyout $name.key -out $name.pem 2>/dev/null
done
]]

-- Runs the bash `script` while the app does, and then stops the app. Takes what `run.app` takes.
-- Returns the script's lines, and { status, log, printed, files } of the app.
function served.shell(source, script, given)
  given = given or {}
  given.keep = { "app.out", "app.log", unpack(given.keep or {}) }
  given.shell = served.START
    .. (given.before or "")
    .. ("\nstart app %s %s; app=$pid\n%s\nkill $app 2>/dev/null; wait $app"):format(
      given.app or "app.lua",
      given.flags or "",
      script
    )
  local result = run.app('local http = require "eddy.http"; ' .. source, given)
  local log = result.files["app.log"] or ""
  if result.stderr ~= "" then error(result.stderr .. result.stdout .. log, 2) end
  return result.lines,
    {
      status = result.status,
      log = log:gsub("[^\n]*listens on[^\n]*\n", ""),
      printed = run.lines(result.files["app.out"]),
      files = result.files,
    }
end

-- The same with the body of an async JavaScript function, which has what spec/support/client.js exports.
function served.node(source, body, given)
  given = given or {}
  given.files = given.files or {}
  given.files["test.js"] = ("const c = require(%q); Object.assign(globalThis, c); c.main(async () => {\n%s\n});"):format(
    lfs.currentdir() .. "/spec/support/client.js",
    body
  )
  return served.shell(source, "node test.js", given)
end

return served
