-- Files and standard input as sources.
local Batch = require "eddy.stream.batch"
local Keepalive = require "eddy.runtime.keepalive"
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
local FACTS = { unit = "line" }

local file = {}

---A file's one input, and its reader.
---@class eddy.FileInput: eddy.Input, eddy.Reader
---@field intake eddy.Intake
---@field reader ffi.cdata*|false false once it is closed
---@field token number
---@field size number|false known for a regular file
---@field read number bytes, to the end of the current batch
---@field batch eddy.Batch|false
---@field keepalive eddy.Keepalive held while the loop waits for the reader
local FileInput = {}
FileInput.__index = FileInput

---@param path string
---@param kind eddy.ErrorKind
---@param cause string
---@return eddy.Error
local function unreadable(path, kind, cause)
  return errors.bare(kind, ("cannot read %s: %s"):format(path == "-" and "standard input" or path, cause))
end

---@private
---@return eddy.PollStatus? status nil if there is a new batch
function FileInput:fetch()
  if not self.reader then return contract.ENDED end
  local handle = C.reader_take(self.reader)
  local code = C.reader_end(self.reader)
  self.keepalive:set(handle == nil and code < 0)
  if handle == nil and code < 0 then return self.size and contract.LOADING or contract.EMPTY end
  local refusal = handle ~= nil and handle.refusal ~= nil and ffi.string(handle.refusal)
  local batch = handle ~= nil and Batch.new(self, handle, FACTS)
  if batch and batch.count > 0 then
    self.batch, self.read = batch, batch.events[batch.count - 1].end_offset
    return nil
  end
  self:close()
  if code > 0 then self.intake.fail(unreadable(self.name, "io", host.strerror(code))) end
  if refusal then self.intake.fail(unreadable(self.name, "invalid", "it " .. refusal)) end
  return contract.ENDED
end

---@return eddy.PollStatus, eddy.Batch?, integer?
function FileInput:poll()
  local status = (not self.batch or self.batch.taken == self.batch.count) and self:fetch()
  if status then return status end
  local batch = self.batch --[[@as eddy.Batch]]
  return contract.READY, batch, batch.count - batch.taken
end

function FileInput:pause() self.keepalive:set(false) end

function FileInput:close()
  if not self.reader then return end
  self:pause()
  if self.batch then self.batch:abandon() end
  C.reader_close(self.reader)
  cell.unlisten(self.token)
  self.reader = false
end

---@return number, number?
function FileInput:progress() return self.read, self.size or nil end

---@param path string
---@param format "json"|"text"
---@param intake eddy.Intake
---@return eddy.Reader
local function open(path, format, intake)
  local reader = C.reader_open(path ~= "-" and path or nil, Batch.FORMATS[format])
  if reader == nil then error(unreadable(path, "io", host.strerror(ffi.errno()))) end
  local size = C.reader_size(reader)
  local self = setmetatable({
    name = path,
    intake = intake,
    reader = reader,
    size = size >= 0 and size,
    read = 0,
    batch = false,
    keepalive = Keepalive.new "io",
  }, FileInput)
  self.token = cell.listen(function()
    self.keepalive:set(false)
    intake.wake()
  end)
  -- With no thread in between, a virtual run repeats exactly.
  if not (cell.is_virtual and self.size) then C.reader_start(reader, intake.readers or 1, cell.handle, self.token) end
  intake.add_input(self)
  intake.finish()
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
