# `serve [SETTING]...` starts mosquitto on a free loopback port, or again on the one that it had, and sets MQTT_URL.
# `unserve` stops it. It keeps its sessions in the current folder.
# shellcheck shell=bash
unset "${!MQTT_@}"
serve() {
  for _ in {1..20}; do
    # The kernel hands out only higher ports, so no other socket is given this one while the broker is away.
    local tried=${port:-$((10000 + SRANDOM % 20000))}
    printf '%s\n' "user $(id -un)" 'persistence true' "persistence_location $PWD/" 'max_queued_messages 0' \
      "listener $tried 127.0.0.1" 'allow_anonymous true' "$@" >mosquitto.conf
    : >mosquitto.log
    PATH=$PATH:/usr/sbin mosquitto -c mosquitto.conf 2>>mosquitto.log & server=$!
    while kill -0 "$server" 2>/dev/null; do
      if grep -q ' running' mosquitto.log; then
        port=$tried
        export MQTT_URL=mqtt://127.0.0.1:$port
        return
      fi
      sleep 0.01
    done
    sleep 0.1
  done
  echo "never: the broker started" >&2
  return 1
}
unserve() { kill "$server"; wait "$server"; }
publish() { mosquitto_pub -h 127.0.0.1 -p "$port" -q 1 -t "$@"; }
subscribe() { mosquitto_sub -h 127.0.0.1 -p "$port" -q 1 -t "$@"; }
