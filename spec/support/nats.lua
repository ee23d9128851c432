-- Shell code for specs that need NATS. The servers listen on free loopback ports, and end with the script.
local run = require "spec.support.run"

local nats = {}

local CLIENT = run.quote(require("lfs").currentdir() .. "/spec/support/nats.js")

-- `serve [OPTION]...` starts a server, or starts it again on its port, and sets NATS_URL; `unserve` stops it.
-- `client` is nats.js, and `unsettled STREAM CONSUMER` counts the messages that have no acknowledgement.
nats.SHELL = require("spec.support.queues").SHELL
  .. ([[
  unset ${!NATS_*}
  client() { node %s "$@"; }
  serve() {
    : >server.log
    nats-server -js -sd store -a 127.0.0.1 -p ${port:--1} -l server.log "$@" & server=$!
    await 'grep -q "Server is ready" server.log'
    port=$(sed -n 's/.*client connections on 127.0.0.1://p' server.log)
    export NATS_URL=nats://127.0.0.1:$port
  }
  unserve() { kill -INT $server; wait $server; }
]]):format(CLIENT)
  .. [[
  unsettled() {
    client api CONSUMER.INFO.$1.$2 | sed 's/.*"num_ack_pending":\([0-9]*\).*"num_pending":\([0-9]*\).*/\1 \2/' |
      awk '/^[0-9]/ { print $1 + $2 }'
  }
]]

-- `serve_three` starts a cluster, with the servers' ids in ${servers[@]}, and `serve_node N` starts one of them again.
-- New servers now and then form a group of only two, which never has "suitable peers" for three replicas. So
-- `serve_three` returns only once they have made such a stream, and starts afresh if they do not.
-- `join NAME [FLAG]...` starts app.lua with NAME as its argument and its id in $NAME, and `members COUNT NAME` waits
-- until that one knows of so many.
nats.CLUSTER_SHELL = nats.SHELL
  .. [[
  free_ports() { node -e 'for (let n = 0; n < 6; n++) require("net").createServer().listen(0, "127.0.0.1", function () {
    console.log(String(this.address().port)); this.unref(); })'; }
  serve_node() {
    nats-server -js -sd store$1 -n s$1 -a 127.0.0.1 -p ${ports[$1]} -l server$1.log --cluster_name three \
      --cluster ${routes[$1]} --routes $(IFS=,; echo "${routes[*]}") & servers[$1]=$!
  }
  start_three() {
    local urls=(); ports=($(free_ports))
    for n in 0 1 2; do routes[n]=nats://127.0.0.1:${ports[n + 3]}; urls+=(nats://127.0.0.1:${ports[n]}); done
    for n in 0 1 2; do serve_node $n; done
    export NATS_URL=$(IFS=,; echo "${urls[*]}")
    await 'grep -qs "new JetStream cluster metadata leader" server?.log'
  }
  has_three_replicas() {
    local deadline=$((SECONDS + 10))
    until client api STREAM.CREATE.probe '{"name":"probe","num_replicas":3}' 2>&1 | grep -q created; do
      ((SECONDS < deadline)) || return 1
      sleep 0.1
    done
  }
  serve_three() {
    until start_three; has_three_replicas; do
      { kill -9 ${servers[@]}; wait ${servers[@]}; } 2>/dev/null; rm -rf store[012] server[012].log
    done
  }
  join() { eddy run app.lua --cluster "$NATS_URL?lease=${lease:-10s}" "${@:2}" -- $1 2>>$1.log & declare -g $1=$!; }
  members() { await "grep ' has . proc' $2.log | tail -1 | grep -q 'has $1'"; }
  leave() { kill "$@"; for id; do wait $id; echo "status $?"; done; }
]]

return nats
