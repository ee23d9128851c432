-- A rule and a window on heartbeats: an alert when a host misses 30 seconds, and its mean load for each minute.
-- eddy run heartbeats.lua < heartbeats.jsonl
local cep = require "eddy.cep"
local eddy = require "eddy"

local BEAT = { load = cep.present() }

local function clock(time) return os.date("!%H:%M:%S", time / 1000) end

local missed = cep.rule("missed", {
  key = "host",
  time = "at",
  on = BEAT,
  run = function(beat)
    local next_one = cep.wait(cep.any { BEAT, { type = "retired" } }, "30s")
    if not next_one.matched then return { host = beat.host, missed_at = clock(cep.now()) } end
  end,
})

local average = cep.window("average", {
  key = "host",
  time = "at",
  on = BEAT,
  tumbling = "1m",
  compute = { beats = cep.count(), load = cep.mean "load" },
  run = function(row) return { host = row.key, minute = clock(row.from), beats = row.beats, load = row.load } end,
})

eddy.loop("heartbeats", { script = { missed, average } })
