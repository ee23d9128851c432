-- Files and standard output as destinations.
local cell = require "eddy.runtime.cell"
local errors = require "eddy.base.errors"
local host = require "eddy.base.host"
local lifecycle = require "eddy.runtime.lifecycle"
local options = require "eddy.base.options"
local output = require "eddy.runtime.output"
local wait = require "eddy.runtime.wait"
local C = host.bind "stream/writer"

local file = {}

---@param writer ffi.cdata*
---@param buffer string.buffer
---@param sync boolean
---@return integer code 0 or an errno
local function write(writer, buffer, sync)
  C.writer_append(writer, buffer:ref())
  buffer:reset()
  -- With no thread in between, a virtual run repeats exactly.
  if cell.is_virtual then return C.writer_drain(writer, sync) end
  return (wait.notice("a write", function(token) C.writer_notify(writer, sync, cell.handle, token) end))
end

---@return eddy.Destination
local function open_stdout()
  return {
    buffer = output.buffer,
    store = function(_, buffer, sync)
      local code = write(output.writer, buffer, sync)
      if code == 0 then return end
      C.app_lose_stdout(cell.app, code)
      lifecycle.shut_down(true)
      error(lifecycle.ending_error("io", "cannot write to standard output: " .. host.strerror(code)))
    end,
  }
end

---@param path string
---@return eddy.Destination
local function open(path)
  local writer, unwritten = C.writer_open(path), require("string.buffer").new()
  ---@param code integer
  local function failure(code) return errors.new("io", ("cannot write to %s: %s"):format(path, host.strerror(code))) end
  output.flush_at_exit(writer, function()
    C.writer_append(writer, unwritten:ref())
    local code = C.writer_drain(writer, false)
    if code ~= 0 then require("eddy.runtime.report").error("results cannot be stored", failure(code)) end
    return code == 0
  end)
  return {
    buffer = unwritten,
    store = function(_, buffer, sync)
      local code = write(writer, buffer, sync)
      if code ~= 0 then error(failure(code)) end
    end,
    close = function()
      output.flush_at_exit(writer, nil)
      C.writer_close(writer)
    end,
  }
end

---@param path string
---@param given? table
---@return eddy.Target
function file.new(path, given)
  options.check(path, given, {})
  if path == "-" or path == "/dev/stdout" then return { name = "-", path = "/dev/stdout", open = open_stdout } end
  return { name = path, path = path, open = function() return open(path) end }
end

return file
