#!/usr/bin/env bash
# Makes the reports that were due on the 29th and 30th of March 2026. The clocks went forward on the 29th.
set -euo pipefail
here=$(dirname "$0")
printf '{"time":%s000}\n' "$(date -d 2026-03-29T03:00+02:00 +%s)" "$(date -d 2026-03-30T02:00+02:00 +%s)" |
  eddy run "$here/nightly-report.lua" -- "$here/nightly-report.jsonl" -
