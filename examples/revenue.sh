#!/usr/bin/env bash
# Runs the example on the servers that the specs use, in the current folder.
# shellcheck disable=SC1091
here=$(dirname "$0")
. "$here/../spec/support/kafka.sh"
. "$here/../spec/support/postgres.sh"
make_cluster && serve && sql "$(<"$here/revenue.sql")"
produce orders <"$here/revenue.jsonl"
eddy run "$here/revenue.lua" -- drain
PGTZ=UTC sql 'table revenue order by minute, country'
