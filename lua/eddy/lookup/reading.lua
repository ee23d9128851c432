-- One reading of a lookup's source. Each event replaces its key's row, and a tombstone removes it.
local Merge = require "eddy.stream.merge"
local cell = require "eddy.runtime.cell"
local contract = require "eddy.stream.contract"
local errors = require "eddy.base.errors"
local field = require "eddy.value.field"
local keys = require "eddy.lookup.keys"
local log = require "eddy.runtime.log"
local wait = require "eddy.runtime.wait"
local C = require("eddy.base.host").bind("lookup/rows", "cell/budget")

local NO_DETAILS = {}

---@class eddy.LookupReading
---@field rows ffi.cdata* where the events go
---@field keyless integer how many events had no key
---@field private settings eddy.LookupSettings
---@field private stored eddy.StoredRows|false
---@field private is_strict boolean a broken event fails the whole reading
---@field private key_of? fun(packed: any, size: integer): any
---@field private inputs eddy.Merge
---@field private readers eddy.Reader[]
---@field private failure eddy.Error|false
---@field private is_closed boolean
---@field private is_paused boolean
---@field private is_woken boolean since it last polled
---@field private woken eddy.Signal
local Reading = {}
Reading.__index = Reading

---@param settings eddy.LookupSettings
---@param rows ffi.cdata*
---@param given { stored?: eddy.StoredRows|false, is_strict?: boolean }
---@return eddy.LookupReading
function Reading.new(settings, rows, given)
  return setmetatable({
    settings = settings,
    rows = rows,
    keyless = 0,
    stored = given.stored or false,
    is_strict = given.is_strict or false,
    key_of = settings.key and keys.reader(settings.key),
    inputs = Merge.new "priority",
    readers = {},
    failure = false,
    is_closed = false,
    is_paused = false,
    is_woken = false,
    woken = wait.signal(),
  }, Reading)
end

---@private
function Reading:wake()
  self.is_woken = true
  self.woken:notify()
end

---May raise.
function Reading:open()
  local own_id = self.stored and self.stored.id or nil
  local function fail(err)
    self.failure = self.failure or err
    self:wake()
  end
  for _, source in ipairs(contract.leaves(self.settings.from)) do
    local intake = {
      name = "lookup-" .. self.settings.name .. (own_id and "-" .. own_id or ""),
      options = {},
      own_id = own_id,
      concurrency = 1,
      needs_order = true,
      wake = function() self:wake() end,
      fail = fail,
    }
    self.inputs:add(Merge.of_inputs(source, intake))
    self.readers[#self.readers + 1] = source:open(intake)
  end
  self.inputs:finish()
end

---@private
---@param method "pause"|"resume"|"close"
function Reading:tell_readers(method)
  for _, reader in ipairs(self.is_closed and {} or self.readers) do
    if reader[method] then reader[method](reader) end
  end
end

---While it is paused, it does not keep the process alive.
---@param is_paused boolean
function Reading:set_paused(is_paused)
  self.is_paused = is_paused
  self:tell_readers(is_paused and "pause" or "resume")
  if not is_paused then self:wake() end
end

---@return boolean # whether its source is files that have no bytes at all
function Reading:is_blank()
  for _, reader in ipairs(self.readers) do
    if not reader.progress or select(2, reader:progress()) ~= 0 then return false end
  end
  return true
end

function Reading:close()
  self:tell_readers "close"
  self.is_closed = true
  self:wake()
end

---Raises if the event cannot be used.
---@private
---@param batch eddy.Batch
---@param index integer
function Reading:apply(batch, index)
  if batch.events[index].is_broken then error(errors.bare("invalid", batch:build(index))) end
  local details = batch.details and batch.details(batch, index) or NO_DETAILS
  local packed, size = batch:packed(index, 1)
  local key
  if self.key_of and not details.tombstone then
    key = self.key_of(packed, size)
  else
    key = keys.of_value(details.key or details.topic)
  end
  if not key then return self:pass_over(batch, index) end
  local row = not details.tombstone and packed or nil
  C.rows_put(self.rows, key, row, size)
  if self.stored then self.stored:put(key, row, size) end
end

---@private
---@param batch eddy.Batch
---@param index integer
function Reading:pass_over(batch, index)
  local key = self.settings.key
  self.keyless = self.keyless + 1
  if self.is_strict and self.keyless > 1 then return end
  local cause = key and "has no key in " .. field.name(key) or "has no key of its own, and the lookup names none"
  log.warn(("%s: %s %s, and is left out"):format(self.settings.what, batch:place(index), cause))
end

---@private
---@param batch eddy.Batch
---@param count integer
function Reading:take(batch, count)
  local first, faults = batch:take(count), {}
  for index = first, first + count - 1 do
    local ok, err = xpcall(self.apply, errors.capture, self, batch, index)
    if not ok then
      err = errors.capture(err)
      faults[index] = errors.bare(err.kind, ("%s: %s"):format(batch:place(index), err.message))
      self.failure = self.failure or self.is_strict and faults[index]
      if not self.is_strict then
        log.warn(("%s: %s; it is left out"):format(self.settings.what, faults[index].message))
      end
    end
    if batch.runs_alone then batch.input:note(batch, index, 1, "ended") end
  end
  local function settle(store_error)
    if store_error or not next(faults) then return batch:settle(first, count, store_error and "released" or "done") end
    for index = first, first + count - 1 do
      batch:settle(index, 1, faults[index] and "poisoned" or "done", faults[index])
    end
  end
  if not self.stored then return settle() end
  self.stored:when_committed(settle)
end

---@private
function Reading:check_memory()
  if C.budget_used() > C.budget_limit() then collectgarbage() end
  if C.budget_used() <= C.budget_limit() then return end
  local count = errors.count(C.rows_count(self.rows), "row")
  error(errors.bare("memory", ("its %s pass the memory limit; raise --memory-limit"):format(count)))
end

---Waits, and raises if the source fails.
---@param stops_when_empty boolean
---@return boolean has_ended false if it has stopped where a live source has no more for now
function Reading:run(stops_when_empty)
  while not self.is_closed do
    self.is_woken = false
    local status, batch, count = contract.STALLED, nil, nil
    if not self.is_paused then
      status, batch, count = self.inputs:poll()
    end
    if status == contract.READY then
      self:take(batch --[[@as eddy.Batch]], count --[[@as integer]])
    end
    if self.failure then error(self.failure) end
    if status == contract.ENDED then break end
    if status == contract.EMPTY and stops_when_empty then return false end
    if status == contract.READY then
      self:check_memory()
      if cell.turn_is_over() then wait.turn "a lookup" end
    elseif not self.is_woken then
      self.woken:wait "a lookup"
    end
  end
  self:close()
  return true
end

return Reading
