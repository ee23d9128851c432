#!/usr/bin/env bash
# Starts the order service and its payment provider, and takes four orders through it. The service is killed midway.
set -euo pipefail
here=$(dirname "$0")
work=$(mktemp -d)
touch "$work"/{charges,results,provider.log,service.log}
export no_proxy=127.0.0.1

address_in() {
  until grep -q 'listens on' "$work/$1"; do kill -0 "$2"; sleep 0.02; done
  echo "http://127.0.0.1:$(sed -n 's/.*listens on [^ ]*:\([0-9]*\).*/\1/p' "$work/$1")"
}
start_service() {
  : >"$work/service.log"
  eddy run "$here/order-saga.lua" --data "$work/data" -- 127.0.0.1:0 >>"$work/results" 2>>"$work/service.log" &
  service=$!
  url=$(address_in service.log $service)
}
call() { curl -s -X "$1" "$url$2" "${@:3}"; }
# Asks until the answer has that text, and prints it.
await() {
  until answer=$(call GET "$1") && [[ $answer == *"$2"* ]]; do kill -0 $service; sleep 0.02; done
  echo "$1 $answer"
}

eddy run "$here/order-saga-payments.lua" -- 127.0.0.1:0 >"$work/charges" 2>"$work/provider.log" &
provider=$!
trap 'kill $provider $service; wait; rm -r "$work"' EXIT
PAYMENTS_URL=$(address_in provider.log $provider)
export PAYMENTS_URL
start_service

call POST /orders/too-many -d '{"item":"lamp","count":2}' >/dev/null
until [ -s "$work/results" ]; do kill -0 $service; sleep 0.02; done
for order in paid cancelled declined; do
  call POST /orders/$order -d '{"item":"kettle","count":1}' >/dev/null
  await /orders/$order waiting
done
await /stock/kettle 2

{ kill -9 $service; wait $service || true; } 2>/dev/null
start_service

call POST /orders/paid/payment/visa >/dev/null
await /orders/paid 'no such'
echo "DELETE $(call DELETE /orders/cancelled)"
call POST /orders/declined/payment/stolen >/dev/null
await /stock/kettle 4
await /orders/declined 'no such'
until grep -q shipped "$work/results" && [ -s "$work/charges" ]; do kill -0 $service; sleep 0.02; done
uniq "$work/results"
cat "$work/charges"
