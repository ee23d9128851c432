-- Finds and makes streams.
local CODES = require("eddy.connectors.nats.jetstream").CODES
local errors = require "eddy.base.errors"
local names = require "eddy.connectors.nats.names"

local REPLICAS, TRIES_FOR_REPLICAS = 3, 8

local streams = {}

---Makes the stream, on three servers if there are so many, unless it or one with its subjects exists.
---@param jetstream eddy.JetStream
---@param config table
function streams.make(jetstream, config)
  if not jetstream:call("STREAM.INFO." .. config.name, nil, CODES.NO_STREAM).error then return end
  local shortages = 0
  local function try()
    local fault = jetstream:call(
      "STREAM.CREATE." .. config.name,
      config,
      CODES.NAME_IN_USE,
      CODES.SUBJECTS_OVERLAP,
      CODES.NOT_CLUSTERED,
      CODES.NO_PEERS,
      CODES.NO_RESOURCES
    ).error
    if not fault or fault.err_code == CODES.NAME_IN_USE or fault.err_code == CODES.SUBJECTS_OVERLAP then return nil end
    shortages = shortages + 1
    if fault.err_code == CODES.NOT_CLUSTERED then
      config.num_replicas = 1
    elseif shortages == TRIES_FOR_REPLICAS and config.num_replicas == REPLICAS then
      local text = "%s: three servers are not available, so stream %s gets two"
      require("eddy.runtime.log").warn(text:format(jetstream.name, config.name))
      config.num_replicas = REPLICAS - 1
    else
      return fault.description
    end
    return try()
  end
  config.num_replicas = REPLICAS
  jetstream:persist(try)
end

---The stream that covers the subject, which is made if there is none.
---@param jetstream eddy.JetStream
---@param subject string
---@return table config
function streams.find(jetstream, subject)
  -- The server lists every stream that overlaps the subject.
  local function list() return jetstream:call("STREAM.NAMES", { subject = subject }).streams or {} end
  local function refusal(fault) return errors.bare("invalid", jetstream.name .. ": " .. fault) end
  local found, name = list(), names.word(subject)
  if #found == 0 then
    streams.make(jetstream, { name = name, subjects = { subject } })
    found = list()
  end
  if #found > 1 then error(refusal("it spans the streams " .. table.concat(found, ", "))) end
  -- A stream that is being made may not be listed yet.
  local config = jetstream:call("STREAM.INFO." .. (found[1] or name)).config
  if names.is_within(subject, config.subjects or {}) then return config end
  if #found == 0 then error(refusal("no stream covers it, and the name " .. name .. " is taken")) end
  local fault = "the stream %s holds only %s of it; give that stream the subject %s, or read a narrower one"
  error(refusal(fault:format(config.name, table.concat(config.subjects or {}, ", "), subject)))
end

return streams
