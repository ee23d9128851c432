-- Files and standard output as destinations.
local cell = require "eddy.runtime.cell"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local host = require "eddy.base.host"
local lifecycle = require "eddy.runtime.lifecycle"
local options = require "eddy.base.options"
local output = require "eddy.runtime.output"
local C = host.bind "stream/writer"

local file = {}

---@param code integer
---@return eddy.Error
local function lose_stdout(code)
  C.app_lose_stdout(cell.app, code)
  lifecycle.shut_down(true)
  return lifecycle.ending_error("io", "cannot write to standard output: " .. host.strerror(code))
end

---@return eddy.Destination
local function open_stdout()
  return {
    buffer = output.buffer,
    store = function(_, buffer, sync)
      local code = output.write(output.writer, buffer, sync)
      if code ~= 0 then error(lose_stdout(code)) end
    end,
  }
end

---@param writer ffi.cdata*
---@param name string
---@param text string what it has just been given
---@return eddy.Refusal[]
local function refusals_of(writer, name, text)
  local count, refusals = ffi.new "size_t[1]", {}
  local found = C.writer_refusals(writer, count)
  for index = 0, tonumber(count[0]) - 1 do
    local offset, fault = tonumber(found[index].offset), ffi.string(found[index].fault)
    refusals[index + 1] = {
      offset = offset,
      line = text:sub(offset + 1, offset + tonumber(found[index].size)),
      err = errors.bare("invalid", ("%s: %s"):format(name, require("eddy.base.bytes").readable(fault))),
    }
  end
  return refusals
end

---@param path string "-" is standard output
---@param encoder? eddy.Encoder of its own
---@return eddy.Destination
local function open(path, encoder)
  local writer, unwritten =
    path == "-" and C.writer_open_stdout() or C.writer_open(path), require("string.buffer").new()
  if encoder then C.writer_set_encoder(writer, encoder.handle) end
  ---@param code integer
  local function failure(code)
    if path == "-" then return lose_stdout(code) end
    local cause = encoder and code == C.WRITER_UNFIT_FILE and encoder:fault() or host.strerror(code)
    return errors.new("io", ("cannot write to %s: %s"):format(path, cause))
  end
  output.flush_at_exit(writer, function()
    C.writer_append(writer, unwritten:ref())
    local code = C.writer_drain(writer, false)
    if code ~= 0 then require("eddy.runtime.report").error("results cannot be stored", failure(code)) end
    return code == 0
  end)
  local may_refuse = encoder and encoder.may_refuse
  return {
    buffer = unwritten,
    may_refuse = may_refuse,
    store = function(_, buffer, sync)
      local text = may_refuse and buffer:tostring()
      local code = output.write(writer, buffer, sync)
      if code ~= 0 then error(failure(code)) end
      if text then return refusals_of(writer, path == "-" and "standard output" or path, text) end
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
  local is_stdout = path == "-" or path == "/dev/stdout"
  local name, real_path = is_stdout and "-" or path, is_stdout and "/dev/stdout" or path
  local encoding, new_encoder = "", nil
  -- Plain standard output, the usual case, starts without loading the encoders.
  if next(given or {}) or not is_stdout then
    local Encoder = require "eddy.format.encoder"
    local checked = options.check(path, given, Encoder.OPTIONS)
    function new_encoder() return Encoder.new(path, checked, path) end
    encoding = new_encoder().name
  end
  local function open_target()
    if new_encoder and encoding ~= "" then return open(name, new_encoder()) end
    return is_stdout and open_stdout() or open(path)
  end
  return { name = name .. encoding, path = real_path, open = open_target }
end

return file
