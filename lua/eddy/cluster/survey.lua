-- `state.survey` in a cluster, where it has to read the log of every partition. A message in the state stream holds the
-- last question to which it found nothing, so the other processes of a deploy and all restarts are spared that.
local JetStream = require "eddy.connectors.nats.jetstream"
local StateLog = require "eddy.cluster.state_log"
local checksum = require "eddy.cluster.checksum"
local flow = require "eddy.flow"
local names = require "eddy.connectors.nats.names"
local settings = require "eddy.cluster.settings"
local store = require "eddy.store.state"

local STREAM, SUBJECT = settings.state.stream, settings.state.prefix .. "survey"

---@param jetstream eddy.JetStream
---@param number integer
---@param inspect eddy.StateInspector
---@return boolean has_found
local function survey_partition(jetstream, number, inspect)
  local log, has_found = StateLog.new(jetstream, number, function() return true end, function() end), false
  log:read()
  for space in pairs(log.spaces) do
    if inspect(space, function(first, last) return log:list(space, first, last) end) then has_found = true end
  end
  return has_found
end

---@param question string
---@param inspect eddy.StateInspector
return function(question, inspect)
  local jetstream = JetStream.new(settings.url, "the cluster", "drain")
  local info = jetstream:info("STREAM.INFO." .. STREAM, nil, { [JetStream.CODES.NO_STREAM] = true })
  -- A new cluster is known by its empty stream, so nothing is written there.
  if info.error or info.state.last_seq == 0 then return end
  local record, has_found = checksum.seal(names.digest(question)), false
  local last = jetstream:persist(function() return jetstream:try_last(STREAM, SUBJECT) end)
  if last and last.body == record then return end
  flow.map(store.all_partitions(), function(number)
    if survey_partition(jetstream, number, inspect) then has_found = true end
  end)
  if not has_found then jetstream:send { subject = SUBJECT, body = record } end
end
