-- What the commands that talk to a host share: their output, and how they end. They block, rather than wait as
-- handlers do.
local cell = require "eddy.runtime.cell"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local output = require "eddy.runtime.output"
local C = require("eddy.base.host").bind "cli/terminal"

local STDIN, STDOUT = 0, 1

local console = {
  has_screen = C.terminal_is(STDOUT), ---@type boolean
  is_interactive = C.terminal_is(STDIN) and C.terminal_is(STDOUT), ---@type boolean
  ---The status of a command that Ctrl-C has cut short.
  INTERRUPTED = 130,
}

---@param character string
---@return string
local function escape(character) return ("\\x%02x"):rep(#character):format(character:byte(1, -1)) end

---The text with its terminal control codes made harmless.
---@param text string
---@param is_one_line? boolean
---@return string
function console.harmless(text, is_one_line)
  return (text:gsub(is_one_line and "[%z%c]" or "[%z\1-\8\11-\31\127]", escape):gsub("\194[\128-\159]", escape))
end

---@param text string
function console.write(text)
  C.writer_append(output.writer, text, #text)
  local code = C.writer_drain(output.writer, false)
  if code == 0 then return end
  C.app_lose_stdout(cell.app, code)
  C.app_exit(cell.app)
end

---@param text string goes to standard error
function console.say(text) io.stderr:write(console.harmless(text) .. "\n") end

---@return integer rows
---@return integer columns
function console.size()
  local size = ffi.new "struct terminal_size" --[[@as any]]
  C.terminal_measure(size)
  return size.rows, size.columns
end

---Ends the command, by raising.
---@param status integer
---@param format? string of a message
---@param ... any
---@return any never
function console.quit(status, format, ...)
  error(rawset(errors.bare("failed", format and format:format(...) or ""), "status", status))
end

---@param command fun(): integer?
---@return integer status
function console.attempt(command)
  C.terminal_catch_signals()
  local ok, outcome = xpcall(command, errors.capture)
  C.terminal_release_signals()
  if ok then return outcome or C.EXIT_DONE end
  local err = errors.capture(outcome)
  if err.message ~= "" then console.say("eddy: " .. err.message) end
  return rawget(err, "status") or err.kind == "invalid" and C.EXIT_USAGE or C.EXIT_FAILED
end

---@param command fun(): integer? gives the exit status
---@return fun() # what a module in eddy.cli.commands returns
function console.command(command)
  return function() os.exit(console.attempt(command)) end
end

return console
