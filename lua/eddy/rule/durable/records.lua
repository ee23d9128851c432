-- Reads the records of host/rule/journal_ffi.h out of a partition's log.
local codec = require "eddy.value.codec"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
require("eddy.base.host").bind "rule/journal"

local CHUNK, HEAD = ffi.typeof "const struct chunk_head *", ffi.typeof "const struct record_head *"
local CHUNK_SIZE = ffi.sizeof "struct chunk_head" --[[@as integer]]
local HEAD_SIZE = ffi.sizeof "struct record_head" --[[@as integer]]
local BYTES = ffi.typeof "const char *"

local records = {}

local function refuse() errors.raise("invalid", "the stored instances are corrupt or cut short") end

---@param log string
---@return table<number, string> by_id those that have not been removed
function records.of_log(log)
  local found, grown, offset = {}, {}, 0
  while offset < #log do
    local chunk = ffi.cast(CHUNK, ffi.cast(BYTES, log) + offset) --[[@as any]]
    if offset + CHUNK_SIZE > #log or offset + CHUNK_SIZE + chunk.size > #log then refuse() end
    local id, text = chunk.record, log:sub(offset + CHUNK_SIZE + 1, offset + CHUNK_SIZE + chunk.size)
    offset = offset + CHUNK_SIZE + #text
    if text == "" then
      found[id], grown[id] = nil, nil
    elseif found[id] then
      grown[id] = grown[id] or { found[id] }
      table.insert(grown[id], text)
    else
      found[id] = text
    end
  end
  for id, pieces in pairs(grown) do
    found[id] = table.concat(pieces)
  end
  return found
end

---@param record string
---@return any # a `struct record_head *`, good while the record is held
function records.head(record)
  local head = ffi.cast(HEAD, record) --[[@as any]]
  if #record < HEAD_SIZE or #record < HEAD_SIZE + head.event_size + head.id_size then refuse() end
  return head
end

---@param record string
---@param offset integer
---@param size integer
---@return any
local function unpack_at(record, offset, size)
  local value, used = codec.native.unpack(ffi.cast(BYTES, record) + offset, size)
  if used ~= size then refuse() end
  return value
end

---@param record string
---@return any event
---@return any id
---@return integer offset where its entries begin
function records.open(record)
  local head = records.head(record)
  local id = head.id_size == 0 and head.line or unpack_at(record, HEAD_SIZE + head.event_size, head.id_size)
  return unpack_at(record, HEAD_SIZE, head.event_size), id, HEAD_SIZE + head.event_size + head.id_size
end

return records
