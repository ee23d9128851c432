-- Structured errors, and tracebacks that show only the user's frames.
local clone = require "table.clone"
local next_frame = require "eddy.base.frames"

local errors = {}

---@alias eddy.ErrorKind
---| "failed"
---| "timeout"
---| "stopped"
---| "cancelled"
---| "full"
---| "unmatched"
---| "deadlock"
---| "runaway"
---| "memory"
---| "invalid"
---| "late"
---| "early"
---| "io"

---@class eddy.Error
---@field kind eddy.ErrorKind
---@field message string
---@field traceback string the user's frames, innermost first, one a line; empty if there were none
---@field where? string "file:line" of the innermost of those frames
---@field permanent? boolean no further attempt is made after it
---@field passing? "outage"|"fault" a service was away, or failed in a way that may pass: a loop spends no attempt on it
---@field value? any what the user raised or passed to `failure`
local Error = {}

---@param err eddy.Error
---@return string
function Error.__tostring(err)
  local placed = not err.where or err.message:find "^[^\n]-:%d+: "
  return err.kind .. ": " .. (placed and "" or err.where .. ": ") .. err.message
end

-- Lua code commonly writes `"failed: " .. err`.
function Error.__concat(left, right) return tostring(left) .. tostring(right) end

local MOST_FRAMES = 20
local wrap, running = coroutine.wrap, coroutine.running

---Whether the function is one of eddy's.
---@param info debuginfo with its source
---@return boolean
function errors.is_own(info) return info.source:sub(1, 7) == "=[eddy]" end

---For a coroutine that is in `pass_on`, the one whose error it raises.
---@type table<thread|false, thread>
local inner_of = setmetatable({}, { __mode = "kv" })

---Raises what has ended the coroutine `inner`, whose frames then head the traceback.
---@param value any
---@param inner thread
function errors.pass_on(value, inner)
  inner_of[running() or false] = inner
  error(value, 0)
end

---@type function?
local outermost

---@param call function the frames beyond a call of it are another handler's
function errors.end_tracebacks_at(call) outermost = call end

---@param lines string[] gains the user's frames
---@param thread? thread nil outside any coroutine
---@param message string
---@return string? where
local function add_frames(lines, thread, message)
  local where
  local level, place, name = next_frame(thread, 0, errors.pass_on, outermost)
  while level and #lines <= MOST_FRAMES do
    if place then
      -- LuaJIT forgets the line at which a fault such as indexing nil has ended a coroutine, but the message has it.
      if place:sub(-3) == ":-1" then place = place:sub(1, -3) .. (message:match ":(%d+): " or "?") end
      lines[#lines + 1] = #lines == MOST_FRAMES and "..." or name and place .. ": in " .. name or place
    elseif inner_of[thread or false] then
      place = add_frames(lines, inner_of[thread or false], message)
    end
    where = where or place
    level, place, name = next_frame(thread, level + 1, errors.pass_on, outermost)
  end
  return where
end

---The user's frames of a coroutine.
---@param thread? thread default: the running one
---@param message? string of the error that it has raised
---@return string traceback
---@return string? where
function errors.traceback(thread, message)
  local lines = {}
  local where = add_frames(lines, thread or running(), message or "")
  return table.concat(lines, "\n"), where
end

---An error with no place in the user's code, such as a line that is not JSON.
---@param kind eddy.ErrorKind
---@param message string
---@return eddy.Error
function errors.bare(kind, message)
  -- The nils make room, which spares a rehash.
  return setmetatable({ kind = kind, message = message, traceback = "", where = nil, value = nil }, Error)
end

---An error placed at the user's current line.
---@param kind eddy.ErrorKind
---@param message string
---@param thread? thread where to look for that line; default: the running coroutine
---@return eddy.Error
function errors.new(kind, message, thread)
  local err = errors.bare(kind, message)
  err.traceback, err.where = errors.traceback(thread, message)
  return err
end

---@param err eddy.Error
---@return eddy.Error
local function copy_of(err) return setmetatable(clone(err), Error) end

---A copy whose message begins with the subject.
---@param subject string
---@param err eddy.Error
---@return eddy.Error
function errors.about(subject, err)
  local named = copy_of(err)
  named.message = subject .. ": " .. err.message
  return named
end

---`err` if it has a place, else a copy that is placed at the user's current line in `thread`.
---@param err eddy.Error
---@param thread? thread default: the running one
---@return eddy.Error
function errors.place(err, thread)
  if err.where then return err end
  local placed = copy_of(err)
  placed.traceback, placed.where = errors.traceback(thread, err.message)
  return placed
end

---`eddy.permanent`
---@param reason any as for `error`
---@return eddy.Error # fails its event, or `eddy.retry`, with no further attempt
function errors.permanent(reason)
  local err = copy_of(errors.capture(reason))
  err.permanent = true
  return err
end

---@param kind eddy.ErrorKind
---@param format string as for `string.format`; users' text goes in the arguments
---@param ... any
---@return any never
function errors.raise(kind, format, ...) error(errors.new(kind, format:format(...))) end

---Raises for a method that was called with a dot, and so not on an object of its class.
---@param self any
---@param class table
---@param what string such as "stream:read"
function errors.require_colon(self, class, what)
  if getmetatable(self) ~= class then errors.raise("invalid", "call it as %s(), with a colon", what) end
end

---Such as "1 event" or "2 events".
---@param count integer
---@param noun string
---@return string
function errors.count(count, noun) return ("%d %s%s"):format(count, noun, count == 1 and "" or "s") end

---A URL without its password, path and query. Any of them may be a secret, as the path of a webhook is.
---@param url string
---@return string
function errors.show_url(url)
  local scheme, authority, rest = url:match "^(.-://)([^/?#]*)(.*)$"
  if not scheme then return url end
  return scheme .. authority:match "[^@]*$" .. (#rest > 1 and "/..." or "")
end

---A short form of a value that was not what a call needed.
---@param value any
---@return string
function errors.show(value)
  local kind = type(value)
  if kind == "string" and value:find "^%s*%a[%w+]*://" then value = errors.show_url(value) end
  if kind == "string" then return '"' .. (#value > 60 and value:sub(1, 57) .. "..." or value) .. '"' end
  return (kind == "table" or kind == "function") and "a " .. kind or tostring(value)
end

---@param value any
---@return boolean
function errors.is(value) return getmetatable(value) == Error end

---Makes an error again of its fields, after they have crossed to another cell.
---@param fields table
---@return eddy.Error
function errors.restore(fields) return setmetatable(fields, Error) end

---@type fun(value: table): string
local describe_table = tostring

---@param describe fun(value: table): string gives the message for a raised table that has none; it may raise
function errors.describe_tables_with(describe) describe_table = describe end

---@param value any
---@return string
local function describe(value)
  if value == nil then return "no reason given" end
  local meta = getmetatable(value)
  if type(value) ~= "table" or type(meta) == "table" and meta.__tostring then return tostring(value) end
  if type(value.message) == "string" then return value.message end
  return describe_table(value)
end

---@type eddy.Error?, fun()?
local awaited, on_captured

---Has `callback` called once `err` has left the user's code, which is when `capture` first sees it.
---@param err eddy.Error
---@param callback fun()
function errors.when_captured(err, callback)
  awaited, on_captured = err, callback
end

---@param value any
---@param thread? thread where it was raised
---@return eddy.Error
local function structure(value, thread)
  if on_captured and rawequal(value, awaited) then
    on_captured()
    awaited, on_captured = nil, nil
  end
  if errors.is(value) then return value end
  if value == "not enough memory" then
    return errors.bare("memory", "no room for so large a block under --memory-limit, or under ulimit -v")
  end
  local described, message = pcall(describe, value)
  local err = errors.new("failed", described and message or "a " .. type(value) .. " was raised", thread)
  err.value = value
  -- `error(text, 2)` in a handler blames its caller, which is eddy.
  if err.where and err.message:sub(1, 6) == "[eddy]" then
    err.message = err.message:gsub("^%[eddy%][%w_.]*:%d+: ", "")
  end
  return err
end

local OVERFLOW = "stack overflow"

---Whatever was raised, as a structured error. As the message handler of `xpcall` it keeps the traceback.
---@param value any
---@return eddy.Error
function errors.capture(value)
  -- LuaJIT's words when a stack overflows as compiled code is left.
  if value == "error in error handling" then value = OVERFLOW end
  -- A stack that has overflowed has room for only a call or two.
  if type(value) == "string" and value:sub(-#OVERFLOW) == OVERFLOW then return wrap(structure)(value, running()) end
  return structure(value)
end

return errors
