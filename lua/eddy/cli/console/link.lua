-- A connection to a running host, and the choice of which.
local bytes = require "eddy.base.bytes"
local clock = require "eddy.runtime.clock"
local console = require "eddy.cli.console"
local ffi = require "ffi"
local invocation = require "eddy.runtime.invocation"
local json = require "eddy.json"
local options = require "eddy.base.options"
local C = require("eddy.base.host").bind("app/control_socket", "base/files")

local MOST_HOSTS, READ_SIZE, LARGEST_PID = 4096, 65536, 2 ^ 31 - 1
local ANSWER_LIMIT_MS, GREETING_LIMIT_MS = 10000, 1000

---@alias eddy.LinkEvent "timeout"|"keys"|"interrupt"|"resize"|"closed"

---@type table<integer, eddy.LinkEvent>
local EVENTS = {
  [C.TERMINAL_TIMEOUT] = "timeout",
  [C.TERMINAL_KEYS] = "keys",
  [C.TERMINAL_INTERRUPT] = "interrupt",
  [C.TERMINAL_RESIZE] = "resize",
}

---@class eddy.HostLink
---@field descriptor integer
---@field private partial string[] the start of a line
---@field private replies eddy.Deque
local Link = {}
Link.__index = Link

---@param descriptor integer
---@return eddy.HostLink
function Link.new(descriptor)
  return setmetatable({ descriptor = descriptor, partial = {}, replies = require("eddy.base.deque").new() }, Link)
end

---A host that has gone shows at the next `receive`.
---@param request table
function Link:send(request)
  local line = json.encode(request) .. "\n"
  C.files_write_all(self.descriptor, line, #line)
end

local chunk = ffi.new("char[?]", READ_SIZE)

---@param line string
---@return table
local function decode(line)
  -- The control thread passes on the bytes of a name or a path as they are.
  if not bytes.is_utf8(line) then
    line = line:gsub("[\128-\255]", function(byte) return "\\" .. bytes.readable(byte) end)
  end
  return json.decode(line)
end

---@private
---@return boolean is_open
function Link:read()
  local text = ffi.string(chunk, C.terminal_read(self.descriptor, chunk, READ_SIZE))
  for piece, ending in text:gmatch "([^\n]*)(\n?)" do
    self.partial[#self.partial + 1] = piece
    if ending ~= "" then
      self.replies:push(decode(table.concat(self.partial)))
      self.partial = {}
    end
  end
  return text ~= ""
end

---SIGTERM ends the command from here.
---@param timeout_ms? number default: none
---@param for_keys? boolean
---@return table? reply
---@return eddy.LinkEvent? instead
function Link:receive(timeout_ms, for_keys)
  local deadline = clock.real() + (timeout_ms or math.huge)
  while self.replies.count == 0 do
    local event = C.terminal_wait(self.descriptor, for_keys or false, deadline - clock.real())
    if event == C.TERMINAL_END then console.quit(C.EXIT_FAILED) end
    if event ~= C.TERMINAL_HOST then return nil, EVENTS[event] end
    if not self:read() then return nil, "closed" end
  end
  return self.replies:pop()
end

---The next reply, which may be an error. Anything else that happens ends the command.
---@param timeout_ms? number
---@param on_silence? string what to say at the timeout
---@return table
function Link:await(timeout_ms, on_silence)
  local reply, instead = self:receive(timeout_ms)
  if instead == "interrupt" then console.quit(console.INTERRUPTED) end
  if instead == "closed" then console.quit(C.EXIT_FAILED, "the host has ended") end
  if instead == "timeout" then
    console.quit(C.EXIT_FAILED, on_silence or "the host does not answer; is it suspended?")
  end
  return reply or self:await(timeout_ms, on_silence)
end

---For what the control thread answers by itself.
---@param request table
---@param is_patient? boolean the host is this process, and so is not suspended
---@return table
function Link:ask(request, is_patient)
  self:send(request)
  return self:await(not is_patient and ANSWER_LIMIT_MS or nil)
end

---@param code integer
---@return any never
local function fail_to_reach(code)
  local folder, cause = ffi.string(C.control_socket_folder()), ffi.string(C.control_socket_explain(code))
  return console.quit(C.EXIT_FAILED, "cannot reach a host through %s: %s", folder, cause)
end

---@return integer[]
function Link.running_hosts()
  local found, pids = ffi.new("int32_t[?]", MOST_HOSTS), {}
  local count = C.control_socket_list(found, MOST_HOSTS)
  if count < 0 then fail_to_reach(count) end
  for index = 1, count do
    pids[index] = found[index - 1]
  end
  table.sort(pids)
  return pids
end

---@param pids integer[]
---@return string
local function list_choices(pids)
  local links, lines, deadline = {}, {}, clock.real() + GREETING_LIMIT_MS
  for index, pid in ipairs(pids) do
    links[index] = Link.new(C.control_socket_dial(pid))
    links[index]:send { op = "host" }
  end
  for index, pid in ipairs(pids) do
    local host = links[index]:receive(deadline - clock.real())
    local about = host and ("%s in %s"):format(host.app, host.folder or "a removed folder") or "does not answer"
    lines[index] = ("\n  --pid %-8d %s"):format(pid, console.harmless(about, true))
  end
  return table.concat(lines)
end

---Connects to the host that `--pid` names, or to the only one.
---@return eddy.HostLink? # nil if none is running, and none was named
function Link.find()
  local pid = invocation.checked("pid", options.count_up_to(LARGEST_PID))
  local pids = not pid and Link.running_hosts() or { pid }
  if #pids > 1 then console.quit(C.EXIT_USAGE, "%d hosts are running; choose one:%s", #pids, list_choices(pids)) end
  if not pids[1] then return nil end
  local descriptor = C.control_socket_dial(pids[1])
  if descriptor >= 0 then return Link.new(descriptor) end
  if require("eddy.base.errno").name(-descriptor) ~= "ENOENT" then fail_to_reach(descriptor) end
  if not pid then return nil end
  local others = list_choices(Link.running_hosts())
  return console.quit(
    C.EXIT_FAILED,
    "no host has pid %d%s",
    pid,
    others ~= "" and "; these are running:" .. others or ""
  )
end

---@return eddy.HostLink
function Link.open()
  local folder = ffi.string(C.control_socket_folder())
  return Link.find() or console.quit(C.EXIT_FAILED, "no host is running (none has a socket in %s)", folder)
end

return Link
