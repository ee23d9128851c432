-- The user's side of the REPL: gathers whole chunks of code, and shows what the host makes of them.
local bytes = require "eddy.base.bytes"
local clock = require "eddy.runtime.clock"
local console = require "eddy.cli.console"
local ffi = require "ffi"
local invocation = require "eddy.runtime.invocation"
local C = require("eddy.base.host").bind()

local STDIN, READ_SIZE, PATIENCE_MS = 0, 65536, 2000
-- A task that never stops printing must not keep key presses from being read.
local LONGEST_CATCH_UP_MS = 100

local HELP = [[
Type Lua. It runs as a handler, so it can sleep, ask and call out. `_` is the last value.
eddy, json, http and cep are loaded, and what the app declares goes by its name; `app` has it all.
  state(ACTOR)             a copy of an actor's `self`; ACTOR is a ref or a path
  mailbox(ACTOR, [LIMIT])  the messages that wait for it
  instances(RULE, [KEY], [LIMIT])  a rule's live instances
  .cell N                  go on in another cell
  .exit                    leave, as Ctrl-D does
Tab completes, Ctrl-R searches the history, and Ctrl-C interrupts the expression, not the host.
]]

---@class eddy.ReplSession
---@field private link eddy.HostLink
---@field private cell integer
---@field private is_typed boolean someone is at the keys
---@field private stale integer answers still to come that nobody waits for any more
---@field private has_ended boolean the host has
local Session = {}
Session.__index = Session

---@param text string
local function write_line(text) console.write((console.has_screen and console.harmless(text) or text) .. "\n") end

---Shows a message that the host has sent unasked, such as what a task prints.
---@private
---@param timeout_ms? number
---@param for_keys? boolean
---@return table? answer
---@return eddy.LinkEvent? instead
function Session:receive(timeout_ms, for_keys)
  local reply, event = self.link:receive(timeout_ms, for_keys)
  if event == "closed" or reply and reply.ending then
    self.has_ended = true
    return nil, "closed"
  end
  if not reply then return nil, event end
  if reply.printed then
    if reply.skipped > 0 then console.say(("(%d lines came too fast to be shown)"):format(reply.skipped)) end
    return write_line(reply.printed)
  end
  if reply.stuck then return self:mention_stuck(reply.stuck) end
  if self.stale == 0 then return reply end
  self.stale = self.stale - 1
end

---@private
---@param all { cell: integer, handler: string, ms: number }[]
function Session:mention_stuck(all)
  for _, stuck in ipairs(all) do
    local is_in_the_way = stuck.cell == self.cell and not stuck.handler:find "^REPL session"
    if is_in_the_way then
      console.say("(" .. require("eddy.cli.console.sections").stuck(stuck) .. "; waiting for it)")
    end
  end
end

---@private
---@return table? answer nil if the host has ended, or the user has given up on it
---@return boolean was_interrupted
function Session:await()
  ---@type number?, boolean
  local patience_ms, is_interrupted = PATIENCE_MS, false
  while true do
    local answer, event = self:receive(patience_ms)
    if answer or event == "closed" then return answer, is_interrupted end
    if is_interrupted and (event == "timeout" or event == "interrupt") then
      self.stale = self.stale + 1
      return nil, true
    elseif event == "interrupt" then
      self.link:send { op = "interrupt" }
      self.link:send { op = "cancel", cell = self.cell }
      patience_ms, is_interrupted = PATIENCE_MS, true
    elseif event == "timeout" then
      self.link:send { op = "host" }
      patience_ms = nil
    end
  end
end

---@private
---@param code string
---@return integer status
function Session:evaluate(code)
  if not bytes.is_utf8(code) then
    console.say "the code is not UTF-8"
    return C.EXIT_FAILED
  end
  local width = console.has_screen and select(2, console.size()) or nil
  self.link:send { op = "evaluate", cell = self.cell, code = code, width = width, bare = not self.is_typed }
  local answer, was_interrupted = self:await()
  if was_interrupted and not (answer and answer.values) then
    console.say(
      (self.is_typed and "\n" or "") .. (answer and "interrupted" or "gave up on a cell that does not answer")
    )
    return console.INTERRUPTED
  end
  if not answer then return C.EXIT_FAILED end
  if answer.error then
    local frames = answer.traceback and answer.traceback:find "\n" and "\n" .. answer.traceback or ""
    console.say(answer.error .. frames:gsub("\n", "\n  at "))
    return C.EXIT_FAILED
  end
  if #answer.values > 0 then write_line(table.concat(answer.values, "\t")) end
  return C.EXIT_DONE
end

---@param code string
---@return boolean
local function is_unfinished(code)
  local _, as_expression = load("return " .. code, "=repl", "t")
  local _, as_statement = load(code, "=repl", "t")
  return as_expression and as_statement and (as_expression:find "'<eof>'$" or as_statement:find "'<eof>'$") and true
    or false
end

---@private
---@param entry string
---@return integer? status nil to leave
function Session:obey(entry)
  local word, rest = entry:match "^%s*%.(%a+)%s*(.-)%s*$"
  if word == "exit" or entry:find "^%s*exit%s*$" then return nil end
  if word == "cell" and rest:find "^%d+$" and #rest < 6 then
    local before = self.cell
    self.cell = tonumber(rest) --[[@as integer]]
    local status = self:evaluate ""
    if status ~= C.EXIT_DONE then self.cell = before end
    return status
  end
  if not word and not entry:find "^%s*help%s*$" then return self:evaluate(entry) end
  console.write(HELP)
  return C.EXIT_DONE
end

---@private
---@param read_line fun(is_continued: boolean): string? with its line break; empty drops the entry so far
---@param on_entry? fun(entry: string)
---@return integer status of the first entry that failed, unless it is typed
function Session:converse(read_line, on_entry)
  local entry = ""
  while not self.has_ended do
    local line = read_line(entry ~= "")
    if not line and (entry == "" or self.is_typed) then break end
    entry = line == "" and "" or entry .. (line or "")
    if not entry:find "%S" then
      entry = ""
    elseif not line or not is_unfinished(entry) then
      if on_entry then on_entry(entry) end
      local status = self:obey(entry)
      if not status or not line or status ~= C.EXIT_DONE and not self.is_typed then return status or C.EXIT_DONE end
      entry = ""
    end
  end
  return C.EXIT_DONE
end

---@param words string[]
---@param width integer
---@return string
local function wrapped(words, width)
  local lines = {}
  for _, word in ipairs(words) do
    local fits = lines[1] and #lines[#lines] + 2 + #word < width
    lines[#lines + (fits and 0 or 1)] = fits and lines[#lines] .. "  " .. word or word
  end
  return table.concat(lines, "\n") .. "\n"
end

---@private
---@param before string the line up to the cursor
---@return string addition
function Session:complete(before)
  local path, stem = before:match("[%w_.:]*$"):gsub(".*%.%.", ""):match "^(.-)([%w_]*)$"
  if not before:find "%S" then return "  " end
  self.link:send { op = "complete", cell = self.cell, path = path, stem = stem }
  -- Keys typed ahead wait briefly for the answer. After that, the wait ends as soon as the user types.
  local answer, event
  local is_late = false
  repeat
    answer, event = self:receive(not is_late and PATIENCE_MS or nil, is_late)
    is_late = is_late or event == "timeout"
  until answer or event == "keys" or event == "interrupt" or event == "closed"
  if not answer then self.stale = self.stale + 1 end
  local names = answer and answer.names or {}
  if #names == 0 then return "" end
  local common = names[1]
  while names[#names]:sub(1, #common) ~= common do
    common = common:sub(1, -2)
  end
  if common == stem and #names > 1 then console.write(wrapped(names, (select(2, console.size())))) end
  return common:sub(#stem + 1)
end

---@return string? path nil if the history cannot be kept
local function history_path()
  local chosen, home = os.getenv "EDDY_HISTORY", os.getenv "HOME"
  return chosen and chosen ~= "" and chosen or not chosen and home and home .. "/.eddy_history" or nil
end

---Shows what has come meanwhile.
---@private
---@return boolean # false if the host has ended
function Session:catch_up()
  local deadline = clock.real() + LONGEST_CATCH_UP_MS
  repeat
    local _, event = self:receive(0)
  until event or clock.real() > deadline
  return not self.has_ended
end

---@private
---@return integer? status nil if there is no line editor
function Session:edit()
  local addition, ending
  -- An error must not cross the editor's C frames.
  local function contained(call, otherwise)
    return function(...)
      local ok, value = pcall(call, ...)
      ending = ending or not ok and value or nil
      return not ok and otherwise or ok and value
    end
  end
  local hooks = ffi.new("struct editor_hooks", {
    complete = contained(function(before)
      addition = self:complete(ffi.string(before))
      return addition
    end, ""),
    hear = contained(function() return self:catch_up() end, false),
  })
  local editor = C.editor_new(self.link.descriptor, history_path(), hooks)
  if editor == nil then return nil end
  local function read_line(is_continued)
    -- What came along with the last answer has been read already, and would not wake the editor.
    if not self:catch_up() then return nil end
    local prompt = self.cell == 0 and "eddy> " or ("eddy:%d> "):format(self.cell)
    local line = C.editor_read(editor, is_continued and ("."):rep(#prompt - 2) .. "> " or prompt)
    if ending then error(ending) end
    line = line ~= nil and ffi.string(line) or nil
    if not (line and line:find "\n$") and not self.has_ended then console.write "\n" end
    return line
  end
  -- The editor calls back into Lua, which LuaJIT does not allow from compiled code.
  jit.off(read_line)
  return self:converse(read_line, function(entry) C.editor_remember(editor, (entry:gsub("\n$", ""))) end)
end

---@return fun(): string?
local function piped_lines()
  local chunk, text, place, is_over = ffi.new("char[?]", READ_SIZE), "", 1, false
  return function()
    while not is_over and not text:find("\n", place, true) do
      local event = C.terminal_wait(-1, true, math.huge)
      if event == C.TERMINAL_INTERRUPT or event == C.TERMINAL_END then console.quit(console.INTERRUPTED) end
      if event == C.TERMINAL_KEYS then
        local more = ffi.string(chunk, C.terminal_read(STDIN, chunk, READ_SIZE))
        text, place, is_over = text:sub(place) .. more, 1, more == ""
      end
    end
    local line = text:match("^[^\n]*\n?", place)
    place = place + #line
    return line ~= "" and line or nil
  end
end

---@param link eddy.HostLink
---@param is_own boolean the host is the REPL's own
---@return integer status
function Session.run(link, is_own)
  local code, given = invocation.value "e", invocation.value "cell" or "0"
  local cell = given:find "^%d+$" and #given < 6 and tonumber(given)
    or console.quit(C.EXIT_USAGE, "--cell must be a cell's number, not %s", given)
  local is_typed = console.is_interactive and not code
  local self = setmetatable({ link = link, cell = cell, is_typed = is_typed, stale = 0, has_ended = false }, Session)
  local host = link:ask({ op = "host" }, is_own)
  if is_typed then
    local place = is_own and "an empty host of its own" or ("attached to %s (pid %d)"):format(host.app, host.pid)
    console.say("eddy REPL, " .. place .. "; .help says more")
  elseif is_own and not invocation.value "new" then
    console.say "no host is running, so this is an empty one"
  end
  local status = code and self:evaluate(code) or is_typed and self:edit() or self:converse(piped_lines())
  if self.has_ended and not is_own then console.say "eddy: the host has ended" end
  return self.has_ended and is_own and C.EXIT_DONE or status
end

return Session
