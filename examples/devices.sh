#!/usr/bin/env bash
# Runs the example on the broker that the specs use, in the current folder, with readings of the past.
# shellcheck disable=SC1091
here=$(dirname "$0")
. "$here/../spec/support/mqtt.sh"
trap 'kill $(jobs -p)' EXIT
serve
subscribe alerts -c -i reader -E
eddy run "$here/devices.lua" --log-level debug 2>log &
until grep -qs subscribed log; do sleep 0.01; done
while read -r freezer time celsius; do
  publish "freezers/$freezer/reading" -m "{\"at\":\"2026-03-01T$time:00Z\",\"celsius\":$celsius}"
done <<'END'
kitchen 10:00 -18
cellar 10:00 -20
kitchen 10:01 -9
kitchen 10:04 -6
kitchen 10:07 -17
END
subscribe alerts -c -i reader -C 2 | sort
