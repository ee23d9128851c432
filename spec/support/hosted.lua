-- Runs a shell script beside a running app.
local run = require "spec.support.run"

local PRELUDE = [[
start() {
  eddy run "$@" >>host.out 2>>host.err &
  host=$!
  await "[ -S .hosts/$host.sock ]"
}
is() { [ "$(eddy repl -e "$1" 2>/dev/null)" = "$2" ]; }
url() { await 'grep -q http:// host.err'; grep -o 'http://[^/]*' host.err; }
terminal() { tmux -u -S "$PWD/.tmux" -f /dev/null "$@"; }
export EDDY_HISTORY=$PWD/history
open() { terminal new-session -d -x 100 -y "${2:-30}" "bash -c '$1; echo status \$?; exec cat'"; }
keys() { terminal send-keys "$@"; }
enter() { keys -l "$1"$'\r'; }
shows() { await "terminal capture-pane -p | grep -qE -- '$1'"; }
leave() { await "terminal capture-pane -p | grep . | tail -n 1 | grep -qE '^eddy(:[0-9]+)?>$'"; keys C-d; }
finish() {
  [ -S .tmux ] && terminal kill-server
  for job in $(jobs -p); do disown "$job"; kill -KILL "$job" 2>/dev/null; done
}
trap finish EXIT
]]

-- `source` is app.lua. Besides what `run.shell` gives it, the script has:
--   start APP [FLAG]...  starts a host, whose pid is then $host, with its output in host.out and host.err
--   is CODE TEXT         whether the REPL prints that for the code
--   url                  that of --metrics
--   open COMMAND [ROWS]  runs it in a terminal; then `keys`, `enter LINE`, and `shows PATTERN`, which waits for it
--   leave                types Ctrl-D at the REPL's next prompt; a terminal loses one that comes between two prompts
-- Takes and returns what `run.app` does.
return function(source, script, given)
  given = given or {}
  given.shell = PRELUDE .. script
  return run.app(source, given)
end
