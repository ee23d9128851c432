-- `eddy.process`: runs other programs.
local bytes = require "eddy.base.bytes"
local cell = require "eddy.runtime.cell"
local duration = require "eddy.base.duration"
local errno = require "eddy.base.errno"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local options = require "eddy.base.options"
local wait = require "eddy.runtime.wait"
local C = require("eddy.base.host").bind "io/process"

local process = {}

local WHAT, STDOUT, STDERR = "eddy.process.run", 1, 2

---@type eddy.Check
local function word(value)
  local text = require("eddy.json.encoder").text_of(value)
  if text and not text:find("\0", 1, true) then return text end
  return nil, "a number or a string with no zero byte"
end

local command_list = options.satisfying(
  'a list such as { "ls", "-l" }, since no shell splits it',
  function(value) return options.list(value) and #value > 0 end
)
local variable_name = options.satisfying(
  'a name with no "=" or zero byte',
  function(value) return options.name(value) and not value:find("=", 1, true) end
)
local SCHEMA = { input = options.string, timeout = options.duration, cwd = options.name, env = options.table }

---@param command any
---@return string[]
local function check_command(command)
  local words = {}
  options.argument(WHAT .. ": the command", command_list, command)
  words[1] = options.argument(WHAT .. ": the program", options.name, command[1])
  for index = 2, #command do
    words[index] = options.argument(("%s: argument %d"):format(WHAT, index - 1), word, command[index])
  end
  return words
end

---@param env? table
---@return string[] set
---@return string[] unset
local function check_environment(env)
  local set, unset = {}, {}
  for name, value in pairs(env or {}) do
    unset[#unset + 1] = options.argument(WHAT .. ": a key of env", variable_name, name)
    if value ~= false then set[#set + 1] = name .. "=" .. options.argument(WHAT .. ": env." .. name, word, value) end
  end
  return set, unset
end

---@param words string[]
---@return ffi.cdata* # ended by NULL, and valid while both it and the list are kept
local function vector(words)
  local pointers = ffi.new("const char *[?]", #words + 1)
  for index, text in ipairs(words) do
    pointers[index - 1] = text
  end
  return pointers
end

---@param child ffi.cdata*
---@param descriptor integer
---@return string
local function output(child, descriptor)
  local size = tonumber(C.process_output_size(child, descriptor))
  return size > 0 and ffi.string(C.process_output(child, descriptor), size) or ""
end

---@param child ffi.cdata*
---@param code integer
---@param program string
---@param chosen eddy.ProcessOptions
---@return eddy.Error
local function failure(child, code, program, chosen)
  if errno.name(code) == "ETIMEDOUT" then
    local limit = duration.format(chosen.timeout --[[@as number]])
    local err = errors.new("timeout", ("%s timed out after %s and was killed"):format(bytes.readable(program), limit))
    return rawset(rawset(err, "stdout", output(child, STDOUT)), "stderr", output(child, STDERR))
  end
  local cause = errno.name(code) == "EFBIG" and ("it wrote over %d MiB"):format(C.PROCESS_MOST_OUTPUT / 2 ^ 20) or nil
  return errno.error(code, "run " .. program .. (chosen.cwd and " in " .. chosen.cwd or ""), cause)
end

---@class eddy.ProcessOptions
---@field input? string for its standard input, which is otherwise empty
---@field timeout? eddy.Duration real time, after which it is killed and the call raises `timeout`
---@field cwd? string the folder that it runs in
---@field env? table<string, string|number|false> changes to eddy's own environment; false removes a variable

---@class eddy.ProcessResult
---@field status integer its exit status, or 128 plus `signal`
---@field signal? integer the signal that ended it
---@field stdout string
---@field stderr string

---Runs a program, with no shell, and waits for it. A status other than 0 is a result, not an error.
---@param command (string|number)[] the program and its arguments
---@param given? eddy.ProcessOptions
---@return eddy.ProcessResult
function process.run(command, given)
  local words, chosen = check_command(command), options.check(WHAT, given, SCHEMA)
  local set, unset = check_environment(chosen.env)
  -- C sees only pointers into these and `chosen`, so the closure below keeps them from the collector.
  local kept = { vector(words), vector(set), vector(unset), words, set, unset }
  local child
  local status = wait.notice(WHAT, function(token)
    local input, timeout_ms = chosen.input or "", chosen.timeout or -1
    local plan = ffi.new("struct process_plan", kept[1], kept[2], kept[3], chosen.cwd, input, #input, timeout_ms)
    child = C.process_start(plan, cell.handle, token)
  end, function() C.process_free(child) end, function() C.process_cancel(child) end) --[[@as integer]]

  local err = status < 0 and failure(child, -status, words[1], chosen)
  local signal = C.process_signal(child)
  local result = not err and { status = status, stdout = output(child, STDOUT), stderr = output(child, STDERR) }
  C.process_free(child)
  if not result then error(err) end
  result.signal = signal ~= 0 and signal or nil
  return result
end

require("eddy.runtime.recorded").wrap(process, "eddy.process.", { "run" }, {
  target = function(command) return type(command) == "table" and command[1] or command end,
})

return process
