-- Standard output, which results and `print` share in the order that they were made.
local cell = require "eddy.runtime.cell"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local lifecycle = require "eddy.runtime.lifecycle"
local recorded = require "eddy.runtime.recorded"
local C = require("eddy.base.host").bind "stream/writer"

local MOST_UNWRITTEN = 1024 * 1024

local writer = C.app_stdout(cell.app)
local shares_log = C.writer_shares_log(writer)
local buffer = require("string.buffer").new()

local output = {
  writer = writer, ---@type ffi.cdata*
  ---What this cell has not yet handed to the writer.
  buffer = buffer,
}

---@type table<any, fun(): boolean>
local exit_flushes = {}

---Has `os.exit` write out what a destination still holds.
---@param key any names the destination
---@param flush? fun(): boolean gives whether all was written, and must not wait; nil takes the destination off again
function output.flush_at_exit(key, flush) exit_flushes[key] = flush end

---@param code integer 0 or an errno
local function check(code)
  if code == 0 then return end
  C.app_lose_stdout(cell.app, code)
  lifecycle.shut_down(true)
  -- Otherwise a Lua loop that only prints would never end.
  if fiber.current and fiber.shutdown_error then error(fiber.shutdown_error) end
end

---@param token number
local function notify(token) C.writer_notify(writer, false, cell.handle, token) end

---Hands the buffer over at once, so that prints from several cells keep their order.
local function send()
  local unwritten = tonumber(C.writer_append(writer, buffer:ref()))
  buffer:reset()
  local immediate = shares_log or cell.is_virtual
  if unwritten < MOST_UNWRITTEN and not immediate then
    C.writer_start(writer)
    check(C.writer_error(writer))
  elseif immediate or not fiber.can_wait() then
    check(C.writer_drain(writer, false))
  else
    check((require("eddy.runtime.wait").notice("print", notify)))
  end
end

---Gives a writer all of a buffer, and waits until that is written.
---@param to ffi.cdata* `struct writer *`
---@param text string.buffer
---@param sync boolean
---@return integer code 0 or an errno
function output.write(to, text, sync)
  C.writer_append(to, text:ref())
  text:reset()
  -- With no thread in between, a virtual run repeats exactly.
  if cell.is_virtual then return C.writer_drain(to, sync) end
  return (
    require("eddy.runtime.wait").notice("a write", function(token) C.writer_notify(to, sync, cell.handle, token) end)
  )
end

---Where the log goes to the same place, writes the results so far, so that they come before the next record.
function output.before_log()
  if not shares_log or #buffer == 0 then return end
  C.writer_append(writer, buffer:ref())
  buffer:reset()
  C.writer_drain(writer, false)
end

---@param ... any
local function print(...)
  if recorded.is_replaying() then return end
  local count, first = select("#", ...), ...
  if count == 1 and type(first) == "string" then
    buffer:put(first, "\n")
  else
    -- A `__tostring` may raise or print, so nothing enters the buffer until all have run.
    local texts = { ... }
    for index = 1, count do
      texts[index] = tostring(texts[index])
    end
    buffer:put(table.concat(texts, "\t"), "\n")
  end
  send()
end

local stdout = {}

---@param ... string|number
---@return table
function stdout:write(...)
  local texts = { ... }
  for index = 1, select("#", ...) do
    local kind = type(texts[index])
    if kind ~= "string" and kind ~= "number" then
      errors.raise("invalid", "write needs strings or numbers; got %s", errors.show(texts[index]))
    end
  end
  buffer:put(table.concat(texts))
  send()
  return self
end

---@return boolean
function stdout.flush() return true end
stdout.setvbuf, stdout.close = stdout.flush, stdout.flush

---Routes Lua's own ways to standard output, and out of the process, through the host.
function output.install()
  local own_stdout, write, default_output = io.stdout, io.write, io.output
  rawset(_G, "print", print)
  rawset(io, "stdout", stdout)
  rawset(io, "output", function(file)
    local chosen = default_output(file == stdout and own_stdout or file)
    return chosen == own_stdout and stdout or chosen
  end)
  rawset(io, "write", function(...)
    if default_output() == own_stdout then return stdout:write(...) end
    return write(...)
  end)
  rawset(os, "exit", function(status)
    C.writer_append(writer, buffer:ref())
    status = status == false and 1 or tonumber(status) or 0
    for _, write_out in pairs(exit_flushes) do
      if not write_out() and status == 0 then status = C.EXIT_FAILED end
    end
    C.app_choose_status(cell.app, status)
    C.app_exit(cell.app)
  end)
end

return output
