# Shell functions that run a PostgreSQL server on a free loopback port, with its files in ./pg. The benchmark uses them
# too. The server refuses to run as root, so root runs it as nobody.
# shellcheck shell=bash
unset "${!PG@}" DATABASE_URL
programs=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -1)
PATH=$programs:$PATH
password=open-sesame-7
as_owner=()
[ "$UID" != 0 ] || as_owner=(setpriv --reuid=nobody --regid=nogroup --clear-groups)

own() { [ "$UID" != 0 ] || chown -R nobody:nogroup "$@"; }

make_cluster() {
  chmod a+rx . && mkdir pg && echo $password >pg.password && chmod a+r pg.password && own pg &&
    "${as_owner[@]}" initdb -D pg -U eddy -A scram-sha-256 --pwfile=pg.password -E UTF8 --locale=C --no-sync \
      --wal-segsize="${1:-1}" >/dev/null
}

copy_cluster() { chmod a+rx . && cp -a "$1/pg" pg; }

# Starts the server with these flags, or starts it again on its port, and sets DATABASE_URL.
serve() {
  for _ in {1..20}; do
    local tried=${port:-$((10000 + SRANDOM % 20000))}
    : >server.log
    "${as_owner[@]}" postgres -D pg -h 127.0.0.1 -p "$tried" -k '' "$@" >>server.log 2>&1 &
    server=$!
    while kill -0 $server 2>/dev/null; do
      if grep -q 'ready to accept connections' server.log; then
        port=$tried
        export DATABASE_URL=postgres://eddy:$password@127.0.0.1:$port/postgres
        return
      fi
      sleep 0.01
    done
    sleep 0.1
  done
  echo "never: the server started" >&2
  return 1
}

# INT is a fast shutdown. QUIT is as a crash: the server recovers from its log when it next starts.
unserve() {
  kill "-${1:-INT}" $server
  wait $server
}

sql() { psql "$DATABASE_URL" -XAtq -v ON_ERROR_STOP=1 -c "$1"; }

trap 'kill -QUIT $server 2>/dev/null && wait $server; kill -9 $(jobs -p) 2>/dev/null' EXIT
