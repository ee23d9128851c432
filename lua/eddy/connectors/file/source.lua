-- Files and standard input as sources.
local Batch = require "eddy.stream.batch"
local cell = require "eddy.runtime.cell"
local contract = require "eddy.stream.contract"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local host = require "eddy.base.host"
local options = require "eddy.base.options"
local C = host.bind "stream/reader"

local OPTIONS = {
  format = options.one_of("json", "text"),
  follow = options.boolean,
  start = options.one_of("beginning", "end"),
}
local NO_BATCH = { taken = 0, count = 0, abandon = function() end }

local file = {}

---@class eddy.FileFeed: eddy.Feed
---@field path string
---@field intake eddy.Intake
---@field reader ffi.cdata*|false false once it is closed
---@field token number
---@field size number|false known for a regular file
---@field read number bytes, to the end of the current batch
---@field batch eddy.Batch
---@field is_waiting boolean
local Feed = { allows_runs = true }
Feed.__index = Feed

---@param path string
---@param kind eddy.ErrorKind
---@param cause string
---@return eddy.Error
local function unreadable(path, kind, cause)
  return errors.bare(kind, ("cannot read %s: %s"):format(path == "-" and "standard input" or path, cause))
end

---@param is_waiting boolean
function Feed:set_waiting(is_waiting)
  if is_waiting ~= self.is_waiting then cell.load.io = cell.load.io + (is_waiting and 1 or -1) end
  self.is_waiting = is_waiting
end

---@return eddy.PollStatus? status nil if there is a new batch
function Feed:fetch()
  if not self.reader then return contract.ENDED end
  local handle = C.reader_take(self.reader)
  local code = C.reader_end(self.reader)
  self:set_waiting(handle == nil and code < 0)
  if self.is_waiting then return self.size and contract.LOADING or contract.EMPTY end
  if handle ~= nil then self.batch = Batch.new(handle, self.path) end
  local batch = self.batch
  if batch.taken < batch.count then
    self.read = batch:end_offset(batch.count - 1)
    return nil
  end
  self:close()
  if code > 0 then self.intake.fail(unreadable(self.path, "io", host.strerror(code))) end
  if batch.refusal then self.intake.fail(unreadable(self.path, "invalid", "it " .. batch.refusal)) end
  return contract.ENDED
end

---@return eddy.PollStatus, any, eddy.Origin?, any
function Feed:poll()
  if self.batch.taken == self.batch.count then
    local status = self:fetch()
    if status then return status end
  end
  return self.batch:take()
end

function Feed:pause() self:set_waiting(false) end

function Feed:close()
  if not self.reader then return end
  self:pause()
  self.batch:abandon()
  C.reader_close(self.reader)
  cell.unlisten(self.token)
  self.reader = false
end

---@return number, number?
function Feed:progress() return self.read, self.size or nil end

---@param path string
---@param format "json"|"text"
---@param intake eddy.Intake
---@return eddy.Feed
local function open(path, format, intake)
  local reader = C.reader_open(path ~= "-" and path or nil, Batch.FORMATS[format])
  if reader == nil then error(unreadable(path, "io", host.strerror(ffi.errno()))) end
  local size = C.reader_size(reader)
  local self = setmetatable({
    path = path,
    intake = intake,
    reader = reader,
    size = size >= 0 and size,
    read = 0,
    batch = NO_BATCH,
    is_waiting = false,
  }, Feed)
  self.token = cell.listen(function()
    self:set_waiting(false)
    intake.wake()
  end)
  -- With no thread in between, a virtual run repeats exactly.
  if not (cell.is_virtual and self.size) then C.reader_start(reader, intake.readers or 1, cell.handle, self.token) end
  return self
end

---@param path string "-" is standard input
---@param given? { format?: "json"|"text", follow?: boolean, start?: "beginning"|"end" }
---@return eddy.Source
function file.new(path, given)
  options.argument("source.file: the path", options.name, path)
  local checked = options.check(path, given, OPTIONS)
  if checked.follow then return require("eddy.connectors.file.follow").new(path, checked) end
  if checked.start then errors.raise("invalid", "%s: start needs follow = true", path) end
  local format = checked.format or "json"
  return contract.source {
    name = path,
    path = path,
    format = format,
    probe = function()
      if path ~= "-" then require("eddy.fs").stat(path) end
    end,
    open = function(_, intake) return open(path, format, intake) end,
  }
end

return file
