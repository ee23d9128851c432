-- Shell code for specs that need an MQTT broker. mqtt.sh says what it defines.
local run = require "spec.support.run"

-- `start` returns once the app has subscribed. `settled` prints how many messages it is through with.
local START = (". %s\n"):format(run.quote(require("lfs").currentdir() .. "/spec/support/mqtt.sh"))
  .. [[
  subscriptions() { grep -c 'subscribed as client' log; }
  start() {
    touch log; local before=$(subscriptions)
    eddy run app.lua --log-level debug "$@" 2>>log & consumer=$!
    await '(($(subscriptions) > before)) || ! kill -0 $consumer'
  }
  complaints() { grep -E '^\S+ (warn|error) ' log | cut -d' ' -f2-; }
  settled() { sqlite3 -readonly eddy-data/eddy.db "SELECT value FROM state WHERE CAST(key AS TEXT) = 'head'" |
    awk '{ count = $2 - 1 } END { print count + 0 }'; }
]]

return { START = START, SHELL = require("spec.support.queues").SHELL .. START }
