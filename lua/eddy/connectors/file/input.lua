-- One file, pipe or terminal as an input. A file is opened when it is first polled.
--
-- A merge by event time polls all of a folder's files at once. So only a few files at a time get threads. The others
-- are read on the main cell, a little at a time, and have no descriptor in between.
local Batch = require "eddy.stream.batch"
local cell = require "eddy.runtime.cell"
local contract = require "eddy.stream.contract"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local host = require "eddy.base.host"
local C = host.bind "stream/reader"

local MOST_WITH_THREADS = 4
-- Reading a smaller file takes less time than starting a thread.
local LEAST_BYTES_FOR_THREADS = 16 * 1024
local FACTS = { unit = "line" }

---What the files of one source share.
---@class eddy.FileGroup
---@field intake eddy.Intake
---@field keepalive eddy.Keepalive held while the loop waits for a reader
---@field awaited table<eddy.FileInput, true> those that it waits for
---@field with_threads integer
---@field read number bytes, to the end of each file's current batch
---@field is_single boolean the source names one file, not a folder or a glob

---@class eddy.FileInput: eddy.Input
---@field size number|false known for a regular file, once it is open
---@field private group eddy.FileGroup
---@field private decoder eddy.Decoder
---@field private reader ffi.cdata*|false
---@field private token number|false set once it has threads
---@field private selection eddy.Selection|false the one that the reader has
---@field private read number
---@field private batch eddy.Batch|false
---@field private refusal string|false
---@field private is_closed boolean
local FileInput = {}
FileInput.__index = FileInput

---@param path string "-" is standard input
---@param decoder eddy.Decoder
---@param group eddy.FileGroup
---@return eddy.FileInput
function FileInput.new(path, decoder, group)
  return setmetatable({
    name = path,
    size = false,
    group = group,
    decoder = decoder,
    reader = false,
    token = false,
    selection = false,
    read = 0,
    batch = false,
    refusal = false,
    is_closed = false,
  }, FileInput)
end

---@private
---@param kind eddy.ErrorKind
---@param cause string
---@return eddy.Error
function FileInput:unreadable(kind, cause)
  return errors.bare(kind, ("cannot read %s: %s"):format(self.name == "-" and "standard input" or self.name, cause))
end

---@private
---@param is_awaited boolean
function FileInput:set_awaited(is_awaited)
  self.group.awaited[self] = is_awaited or nil
  self.group.keepalive:set(next(self.group.awaited) ~= nil)
end

---@return eddy.Error? err
function FileInput:open()
  local reader = C.reader_open(self.name ~= "-" and self.name or nil, self.decoder.handle)
  if reader == nil then return self:unreadable("io", host.strerror(ffi.errno())) end
  local size = C.reader_size(reader)
  self.reader, self.size = reader, size >= 0 and size
end

---Gives the reader the loop's present selection, and threads if it should have them.
function FileInput:prepare()
  local group, size = self.group, self.size
  local selection = group.intake.selection or false
  if selection ~= self.selection then C.reader_select(self.reader, selection and selection.handle or nil) end
  self.selection = selection
  -- With no thread in between, a virtual run repeats exactly.
  if self.token or size and cell.is_virtual then return end
  local is_worth_threads = size
    and size - self.read >= LEAST_BYTES_FOR_THREADS
    and group.with_threads < MOST_WITH_THREADS
  if size and not (is_worth_threads or group.is_single) then return end
  self.token, group.with_threads =
    cell.listen(function()
      self:set_awaited(false)
      group.intake.wake()
    end), group.with_threads + 1
  C.reader_start(self.reader, group.intake.options.readers or 0, cell.handle, self.token)
end

---What came before a damage counts as a whole input, and one bad file does not end a folder.
---@private
---@param err? eddy.Error|false
---@return eddy.PollStatus
function FileInput:finish(err)
  local is_lost = err and self.group.is_single and (err.kind == "io" or not self.batch)
  self:close()
  if err then self.group.intake.fail(err, not is_lost) end
  return contract.ENDED
end

---@private
---@return eddy.PollStatus? status nil if there is a new batch
function FileInput:fetch()
  if self.is_closed then return contract.ENDED end
  local err = not self.reader and self:open()
  if err then return self:finish(err) end
  self:prepare()
  local handle = C.reader_take(self.reader)
  local code = C.reader_end(self.reader)
  self:set_awaited(handle == nil and code < 0)
  if handle == nil then
    if code < 0 then return self.size and contract.LOADING or contract.EMPTY end
    if code > 0 then return self:finish(self:unreadable("io", host.strerror(code))) end
    return self:finish(self.refusal and self:unreadable("invalid", "it " .. self.refusal))
  end
  local read = C.reader_progress(self.reader)
  self.group.read, self.read = self.group.read + read - self.read, read
  self.refusal = handle.refusal ~= nil and ffi.string(handle.refusal)
  local batch = Batch.new(self, handle, FACTS)
  if batch.count == 0 then return self:fetch() end
  self.batch = batch
end

---@return eddy.PollStatus, eddy.Batch?, integer?
function FileInput:poll()
  local status = (not self.batch or self.batch.taken == self.batch.count) and self:fetch()
  if status then return status end
  local batch = self.batch --[[@as eddy.Batch]]
  return contract.READY, batch, batch.count - batch.taken
end

function FileInput:close()
  if self.is_closed then return end
  self.is_closed = true
  self:set_awaited(false)
  if self.batch then self.batch:abandon() end
  if self.reader then C.reader_close(self.reader) end
  if self.token then
    cell.unlisten(self.token)
    self.group.with_threads = self.group.with_threads - 1
  end
  self.reader, self.batch = false, false
end

return FileInput
