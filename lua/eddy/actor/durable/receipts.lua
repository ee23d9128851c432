-- The messages with which events have changed this cell's durable actors. A receipt is committed with the change, so
-- a repeat of the message is recognised, also after a crash. It is kept until its event is settled for good.
--
-- The receipts of one commit to a partition share a row of the store, which goes when the last of them does.
local cell = require "eddy.runtime.cell"
local clock = require "eddy.runtime.clock"
local message = require "eddy.value.message"
local new_buffer = require("string.buffer").new

local FIRST_KEY, LAST_KEY = "r", "s"
-- A crash just after an event was settled leaves receipts that nothing would ever remove.
local LONGEST_KEPT_MS, SWEEP_MS = 7 * 24 * 3600000, 600000

---@class eddy.ReceiptRow
---@field key string
---@field buffer eddy.WriteBuffer
---@field time number when it was written
---@field count integer how many of its receipts are still kept

---@class eddy.Receipt
---@field message any as `values.keep` gives it
---@field answer any the same, or an error if `has_failed`; nil while the answer is deferred
---@field has_failed boolean
---@field row eddy.ReceiptRow|false false while it is not stored
---@field waiters? eddy.Ask[] the asks that wait for a deferred answer, in this process
---@field owner? eddy.DurableActor the life that owes that answer

local receipts = {}

---By the stream, position and id of their messages.
---@type table<string, table<any, table<string, eddy.Receipt>>>
local streams = {}
---The row that each write buffer is gathering.
---@type table<eddy.WriteBuffer, { row: eddy.ReceiptRow, round: integer, parts: string[] }>
local gathering = setmetatable({}, { __mode = "k" })
local row_count, sweep_alarm = 0, nil

---@param receipt? eddy.Receipt
local function leave_row(receipt)
  local row = receipt and receipt.row
  if not row then return end
  receipt.row, row.count = false, row.count - 1 ---@diagnostic disable-line: need-check-nil
  if row.count == 0 then row.buffer:put(row.key, nil) end
end

---@param stream string
---@param positions any[] of events that will not be delivered again
function receipts.forget(stream, positions)
  local by_position = streams[stream]
  if not by_position then return end
  for _, position in ipairs(positions) do
    local by_id = by_position[position]
    if by_id then
      by_position[position] = nil
      for _, receipt in pairs(by_id) do
        leave_row(receipt)
      end
    end
  end
  if not next(by_position) then streams[stream] = nil end
end

local function sweep()
  local oldest = clock.now() - LONGEST_KEPT_MS
  for stream, by_position in pairs(streams) do
    local expired = {}
    for position, by_id in pairs(by_position) do
      local _, receipt = next(by_id)
      if not (receipt and (not receipt.row or receipt.row.time >= oldest)) then expired[#expired + 1] = position end
    end
    receipts.forget(stream, expired)
  end
  sweep_alarm = next(streams) and clock.alarm(SWEEP_MS, sweep, nil, true)
end

---Keeps the receipt in memory, in place of any other for its message.
---@param tag eddy.EventTag
---@param receipt? eddy.Receipt nil keeps none
function receipts.set(tag, receipt)
  local by_position = streams[tag.stream] or {}
  local by_id = by_position[tag.position] or {}
  leave_row(by_id[tag.id])
  streams[tag.stream], by_position[tag.position], by_id[tag.id] = by_position, by_id, receipt
  sweep_alarm = sweep_alarm or clock.alarm(SWEEP_MS, sweep, nil, true)
end

---@param tag eddy.EventTag
---@return eddy.Receipt? # of any write buffer
local function kept_for(tag)
  local by_id = streams[tag.stream] and streams[tag.stream][tag.position]
  return by_id and by_id[tag.id]
end

---@param tag eddy.EventTag
---@param buffer eddy.WriteBuffer the actor's. What an earlier one held may never have been committed
---@return eddy.Receipt?
function receipts.find(tag, buffer)
  local receipt = kept_for(tag)
  if receipt and (receipt.row or receipt.owner).buffer == buffer then return receipt end
end

---As `set`, and puts the receipt in the buffer's next commit.
---@param tag eddy.EventTag
---@param receipt eddy.Receipt
---@param buffer eddy.WriteBuffer
function receipts.store(tag, receipt, buffer)
  local packed =
    message.to_string { tag.stream, tag.position, tag.id, receipt.message, receipt.has_failed, receipt.answer }
  receipts.set(tag, receipt)
  local open = gathering[buffer]
  if not open or open.round ~= buffer.round or open.row.count == 0 then
    row_count = row_count + 1
    local key = ("%s%.17g %d %d"):format(FIRST_KEY, cell.run, cell.id, row_count)
    local row = { key = key, buffer = buffer, time = clock.now(), count = 0 }
    open = { row = row, round = buffer.round, parts = { message.to_string(row.time) } }
    gathering[buffer] = open
    buffer:put(key, open.parts)
  end
  open.parts[#open.parts + 1], open.row.count, receipt.row = packed, open.row.count + 1, open.row
end

---Reads the receipts of a partition that has just been opened. It waits.
---@param buffer eddy.WriteBuffer
function receipts.load(buffer)
  local bytes = new_buffer()
  for key, value in pairs(buffer.partition:list(FIRST_KEY, LAST_KEY)) do
    local row = { key = key, buffer = buffer, time = message.unpack(bytes:set(value)), count = 0 }
    while #bytes > 0 do
      local stream, position, id, kept, has_failed, answer = unpack(message.unpack(bytes), 1, 6)
      local tag = { stream = stream, position = position, id = id, is_tell = false }
      -- A deferred message is stored twice, the second time with its answer.
      if answer ~= nil or not receipts.find(tag, buffer) then
        local former = kept_for(tag)
        -- The stored row passes to this buffer. An earlier one would remove it, once all its receipts were replaced.
        if former and former.row and former.row.buffer ~= buffer then former.row = false end
        row.count = row.count + 1
        receipts.set(tag, { message = kept, answer = answer, has_failed = has_failed, row = row })
      end
    end
    if row.count == 0 then buffer:put(key, nil) end
  end
end

return receipts
