#!/usr/bin/env bash
# Starts the receiver, posts each delivery of github-webhook.jsonl as GitHub would, and prints the answers and results.
set -euo pipefail
here=$(dirname "$0")
work=$(mktemp -d)
touch "$work/log" "$work/results"
GITHUB_WEBHOOK_SECRET=right eddy run "$here/github-webhook.lua" --data "$work/data" -- http://127.0.0.1:0/github \
  >"$work/results" 2>"$work/log" &
receiver=$!
trap 'kill $receiver; wait $receiver; rm -r "$work"' EXIT

await() { until grep -q "$1" "$work/$2"; do kill -0 $receiver; sleep 0.02; done; }
await 'listens on' log
url=http://127.0.0.1:$(sed -n 's/.*listens on [^ ]*:\([0-9]*\).*/\1/p' "$work/log")/github

form='^\{"delivery":"([^"]*)","event":"([^"]*)","secret":"([^"]*)","payload":(.*)\}$'
while read -r line && [[ $line =~ $form ]]; do
  delivery=${BASH_REMATCH[1]} event=${BASH_REMATCH[2]} secret=${BASH_REMATCH[3]} payload=${BASH_REMATCH[4]}
  signature=$(printf %s "$payload" | openssl dgst -sha256 -hmac "$secret" -r | cut -d' ' -f1)
  curl -s --noproxy '*' -o /dev/null -w "$delivery %{http_code}\n" "$url" --data-binary "$payload" \
    -H 'Content-Type: application/json' -H "X-GitHub-Delivery: $delivery" -H "X-GitHub-Event: $event" \
    -H "X-Hub-Signature-256: sha256=$signature"
done <"$here/github-webhook.jsonl"

await example/docs results
cat "$work/results"
