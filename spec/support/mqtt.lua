-- Shell code for specs that need an MQTT broker. mqtt.sh says what it defines.
local run = require "spec.support.run"

-- `start` returns once the app has subscribed. `stored tail` prints how many messages it has taken in, and `settled`
-- how many it is through with.
local START = (". %s\n"):format(run.quote(require("lfs").currentdir() .. "/spec/support/mqtt.sh"))
  .. [[
  subscriptions() { grep -c 'subscribed as client' log; }
  start() {
    touch log; local before=$(subscriptions)
    eddy run app.lua --log-level debug "$@" 2>>log & consumer=$!
    await '(($(subscriptions) > before)) || ! kill -0 $consumer'
  }
  complaints() { grep -E '^\S+ (warn|error) ' log | cut -d' ' -f2-; }
  stored() {
    sqlite3 -readonly eddy-data/eddy.db "SELECT value FROM state WHERE CAST(key AS TEXT) = '$1'" |
      awk '{ count = $2 - 1 } END { print count + 0 }'
  }
  settled() { stored head; }
]]

local mqtt = { START = START }

-- Runs a script beside the app and copy.lua, which passes its events on. `lines COUNT` waits until `out` has so many.
function mqtt.run(app, script, seconds)
  return run.app(app, {
    shell = require("spec.support.queues").SHELL
      .. START
      .. [[touch log out; lines() { await "((\$(wc -l <out) >= $1))"; }; ]]
      .. script,
    files = { ["copy.lua"] = "return function(event) return event end" },
    keep = { "log", "out" },
    seconds = seconds,
  })
end

return mqtt
