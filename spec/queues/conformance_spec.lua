local conforms = require "spec.support.conformance"

-- Another process holds the store's write lock.
local LOCKED_STORE = [[
  away() { mkfifo sql; sqlite3 eddy-data/eddy.db <sql & exec 9>sql
    printf 'BEGIN IMMEDIATE;\n.system touch locked\n' >&9; await '[ -e locked ]'; }
  back() { await 'grep -q "unavailable.*locked" log'; exec 9>&-; }
]]
local FAILED_FILE = "failures() { cat failed.jsonl; }\n"
-- A folder with a file for each message.
local SPOOL = FAILED_FILE
  .. [[
  mkdir spool; touch log
  put() { for n in $(tr -dc '0-9\n'); do touch spool/$n; done; }
  pending() { ls spool | wc -l; }
]]

describe("an embedded queue", function()
  conforms(it, assert, {
    from = '"queue:jobs?lease=1s"',
    has_lease = true,
    has_positions = true,
    shell = function()
      return LOCKED_STORE
        .. [[
          put() { push jobs; }
          pending() { total jobs; }
          failures() { eddy queue peek jobs-poison; }
        ]]
    end,
  })
end)

describe("a followed file", function()
  conforms(it, assert, {
    from = '"in.jsonl?follow=true"',
    has_positions = true,
    failed = '"failed.jsonl"',
    shell = function()
      return LOCKED_STORE
        .. FAILED_FILE
        .. [[
          put() { cat >>in.jsonl; }
          offset() { sqlite3 -readonly eddy-data/eddy.db \
            "SELECT CAST(value AS TEXT) ->> 'offset' FROM state WHERE space = 'follow'" 2>/dev/null; }
          pending() { tail -c +$(($(offset) + 1)) in.jsonl | wc -l; }
        ]]
    end,
  })
end)

describe("a followed folder", function()
  require "spec.support.kills"(it, assert, {
    from = '"in?follow=true"',
    failed = '"failed.jsonl"',
    -- Each round's file is the last one rotated, and the one before it is compressed.
    shell = function()
      return FAILED_FILE
        .. [[
          mkdir in
          put() {
            round=$(ls in | grep -c 'log\.')
            [ -e in/log.$round ] && gzip in/log.$round
            [ -e in/log ] && mv in/log in/log.$((++round))
            cat >in/log
          }
          pending() {
            sqlite3 -readonly eddy-data/eddy.db "SELECT $(zcat -f in/* | wc -l)
              - sum(CAST(value AS TEXT) ->> '$.position.line' - 1) FROM state WHERE space = 'follow files'"
          }
        ]]
    end,
  })
end)

describe("an HTTP source", function()
  conforms(it, assert, {
    from = '"http://127.0.0.1:0/"',
    failed = '"failed.jsonl"',
    -- A client that posts each file of a folder until it is told the outcome.
    shell = function()
      return SPOOL
        .. [[
          post() { curl -s --noproxy '*' -o /dev/null -w '%{http_code}' -d "$(numbers $1)" "$url" | grep -q '[25]00'; }
          attach() {
            starts=$((starts + 1)); await "((\$(grep -c 'listens on' log) == starts))"
            url=http://127.0.0.1:$(sed -n 's/.*listens on .*:\([0-9]*\).*/\1/p' log | tail -1)/
            while kill -0 $consumer 2>/dev/null; do
              n=$(ls spool | head -1); [ "$n" ] && post $n && rm spool/$n || sleep 0.01
            done & client=$!
          }
          away() { kill -STOP $client; }
          back() { kill -CONT $client; }
        ]]
    end,
  })
end)

describe("a custom source", function()
  conforms(it, assert, {
    from = [[(function()
      local taken = {}
      return eddy.source.custom {
        next = function()
          local is_there, names = pcall(eddy.fs.list, "spool")
          for _, name in ipairs(is_there and names or {}) do
            if not taken[name] then taken[name] = true; return { n = tonumber(name) } end
          end
          return false
        end,
        ack = function(event) await "spool"; eddy.fs.remove("spool/" .. event.n) end,
      }
    end)()]],
    failed = '"failed.jsonl"',
    shell = function()
      return SPOOL .. [[
          away() { mv spool elsewhere; }
          back() { mv elsewhere spool; }
        ]]
    end,
  })
end)
