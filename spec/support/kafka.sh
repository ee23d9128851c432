# Starts librdkafka's mock cluster in the current folder, and sets KAFKA_BROKERS. It ends with the script.
# `mock COMMAND...` gives it a command of kafka_mock.lua, and `ask COMMAND...` prints the answer too.
# shellcheck shell=bash
unset "${!KAFKA_@}"
support=$(dirname "${BASH_SOURCE[0]}")
mkfifo .commands .answers
"$support/../../build/luajit/usr/bin/luajit" "$support/kafka_mock.lua" <.commands >.answers &
exec {commands}>.commands {answers}<.answers
read -ru "$answers" KAFKA_BROKERS
# The mock makes a first join last 3 s, which a session must outlast, and each rebalance a second less than a session.
export KAFKA_BROKERS KAFKA_SESSION_TIMEOUT_MS=3500 KAFKA_HEARTBEAT_INTERVAL_MS=100

ask() { echo "$*" >&"$commands"; read -ru "$answers" answer; echo "$answer"; }
mock() { ask "$@" >/dev/null; }
produce() { kcat -b "$KAFKA_BROKERS" -P -t "$@"; }
consume() { kcat -b "$KAFKA_BROKERS" -C -q -e -X fetch.wait.max.ms=10 -t "$@"; }
