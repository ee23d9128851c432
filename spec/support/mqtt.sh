# `serve [SETTING]...` starts mosquitto on a free loopback port, or again on the one that it had, and sets MQTT_URL.
# `unserve` stops it. It keeps its sessions in the current folder.
# shellcheck shell=bash
unset "${!MQTT_@}"
serve() {
  port=${port:-$(node -e 'require("net").createServer().listen(0, "127.0.0.1", function () {
    console.log(String(this.address().port)); this.close(); })')}
  printf '%s\n' "user $(id -un)" 'persistence true' "persistence_location $PWD/" 'max_queued_messages 0' \
    "listener $port 127.0.0.1" 'allow_anonymous true' "$@" >mosquitto.conf
  : >mosquitto.log
  PATH=$PATH:/usr/sbin mosquitto -c mosquitto.conf 2>>mosquitto.log & server=$!
  until grep -q ' running' mosquitto.log; do
    kill -0 "$server" || return
    sleep 0.01
  done
  export MQTT_URL=mqtt://127.0.0.1:$port
}
unserve() { kill "$server"; wait "$server"; }
publish() { mosquitto_pub -h 127.0.0.1 -p "$port" -q 1 -t "$@"; }
subscribe() { mosquitto_sub -h 127.0.0.1 -p "$port" -q 1 -t "$@"; }
