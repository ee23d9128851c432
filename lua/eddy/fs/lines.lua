-- `eddy.fs.lines`: a file's lines, read a piece at a time.
local buffer = require "string.buffer"
local bytes = require "eddy.base.bytes"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local fiber = require "eddy.runtime.fiber"
local job = require "eddy.fs.job"
local wait = require "eddy.runtime.wait"
local C = require("eddy.base.host").bind "io/file"

local find, sub, byte = string.find, string.sub, string.byte

local WHAT, MOST_LINE_MIB, CARRIAGE_RETURN = "eddy.fs.lines", 16, 13

-- Lua has no hook for leaving a loop early, so the collector closes such files. It is hurried when many are open.
local SPARE_FILES = 128
local open_files, collect_at = 0, SPARE_FILES

---@param handle ffi.cdata*
local function close(handle)
  job.free(ffi.gc(handle, nil))
  open_files = open_files - 1
end

---@param path string
---@return ffi.cdata*
local function open(path)
  if open_files >= collect_at then
    collectgarbage()
    collect_at = 2 * open_files + SPARE_FILES
  end
  local handle = ffi.gc(job.new(WHAT, C.FILE_READ_PIECE, path), close)
  open_files = open_files + 1
  return handle
end

---@class eddy.LineReader
---@field path string
---@field handle ffi.cdata*|false false once the file has ended
---@field text string what was read last
---@field at integer where the next line starts in `text`
---@field count integer lines given so far
---@field unfinished string.buffer gathers the next `text`
---@field reading eddy.Signal|false for other tasks that share the iterator
---@field failure eddy.Error|false raised from then on, so that a failed read never passes for the end

---@param reader eddy.LineReader
---@param format string
---@param ... any
local function refuse(reader, format, ...)
  if reader.handle then close(reader.handle) end
  local message = ("cannot read %s: %s"):format(bytes.readable(reader.path), format:format(...))
  error(rawset(errors.new("io", message), "path", reader.path))
end

---@param reader eddy.LineReader
---@return string
local function read_piece(reader)
  local handle = reader.handle --[[@as ffi.cdata*]]
  local code, piece = job.run(WHAT, handle, close)
  if code ~= 0 or C.file_job_is_finished(handle) then
    reader.handle = false
    close(handle)
  end
  if code ~= 0 then error(job.error(code, "read", reader.path)) end
  return piece
end

---@param reader eddy.LineReader
---@param text string the start of the file
---@return string
local function without_mark(reader, text)
  if find(text, "^\255\254") or find(text, "^\254\255") then refuse(reader, "it is UTF-16; save it as UTF-8") end
  if find(text, "^\31\139\8") then refuse(reader, "it is compressed with gzip") end
  return find(text, "^\239\187\191") and sub(text, 4) or text
end

---Reads on until there is a whole line or the file has ended.
---@param reader eddy.LineReader
local function refill(reader)
  local unfinished = reader.unfinished
  local newline
  repeat
    local piece = read_piece(reader)
    newline = find(piece, "\n", 1, true)
    local size = #unfinished + (newline and newline - 1 or #piece)
    if size > MOST_LINE_MIB * 2 ^ 20 then refuse(reader, "line %d is over %d MiB", reader.count + 1, MOST_LINE_MIB) end
    unfinished:put(piece)
  until newline or not reader.handle
  local text = unfinished:get()
  reader.text, reader.at = reader.count == 0 and without_mark(reader, text) or text, 1
end

---@param reader eddy.LineReader
local function advance(reader)
  if reader.reading then return reader.reading:wait(WHAT) end
  fiber.prepare(WHAT)
  local reading = wait.signal()
  reader.unfinished:put(sub(reader.text, reader.at))
  reader.text, reader.at, reader.reading = "", 1, reading
  local ok, err = pcall(refill, reader)
  reader.reading, reader.failure = false, not ok and err or false
  reading:notify()
end

---@param reader eddy.LineReader
---@return string?
local function next_line(reader)
  local text, at = reader.text, reader.at
  local ending = find(text, "\n", at, true)
  if not ending then
    if reader.failure then error(reader.failure) end
    if reader.handle then
      advance(reader)
      return next_line(reader)
    end
    if at > #text then return nil end
    ending = #text + 1
  end
  reader.at, reader.count = ending + 1, reader.count + 1
  return sub(text, at, ending > at and byte(text, ending - 1) == CARRIAGE_RETURN and ending - 2 or ending - 1)
end

---Iterates over a file's lines, without their endings or a byte order mark.
---@param path string
---@return fun(): string?
return function(path)
  local reader = {
    path = path,
    handle = open(path),
    text = "",
    at = 1,
    count = 0,
    unfinished = buffer.new(),
    reading = false,
    failure = false,
  }
  refill(reader)
  return function() return next_line(reader) end
end
