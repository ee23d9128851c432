-- A message in the state stream which says that nothing of the cluster is left to be converted from format 1.
local checksum = require "eddy.cluster.checksum"
local settings = require "eddy.cluster.settings"

local STREAM, SUBJECT = settings.state.stream, settings.state.prefix .. "format"

local format_mark = {}

---@param jetstream eddy.JetStream
function format_mark.write(jetstream) jetstream:send { subject = SUBJECT, body = checksum.seal "" } end

---Marks a new cluster. Raises if a later version has marked it.
---@param jetstream eddy.JetStream
---@return boolean
function format_mark.is_current(jetstream)
  -- In this order, since another process may mark a new cluster and begin to fill it at any moment.
  local is_new = jetstream:info("STREAM.INFO." .. STREAM).state.last_seq == 0
  local found = jetstream:get_after(STREAM, SUBJECT, 0)
  if found then checksum.open(found) end
  if is_new and not found then format_mark.write(jetstream) end
  return is_new or found ~= nil
end

return format_mark
