-- Messages between cells. What a turn sends to one cell travels as one batch, and arrives in the order sent.
--
-- A route is named after the module that makes it, so that a cell which has not loaded that module yet can do so.
-- Nothing here is bounded: each user limits what it has under way.
local Slots = require "eddy.base.slots"
local cell = require "eddy.runtime.cell"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local fiber = require "eddy.runtime.fiber"
local message = require "eddy.value.message"
local new_buffer = require("string.buffer").new
local C = require("eddy.base.host").bind "base/memory"

local BATCH_BYTES = 64 * 1024
-- Where the next call may block the thread for long, nothing waits for the end of the turn.
local SENT_AT_BYTES = C.cell_may_block(cell.handle) and 0 or BATCH_BYTES

local mail = {}

---Takes exactly one message out of the buffer. It runs outside any handler: it must not wait, raise or call the user.
---@alias eddy.MailReader fun(content: string.buffer, from: integer)

---@type table<string, eddy.MailReader>
local readers = {}
---@type table<integer, string.buffer>, integer[]
local batches, receivers = {}, {}
---@type table<integer, string>
local last_routes = {}
local draft = new_buffer()

---@param to integer
local function dispatch(to)
  local start, size = batches[to]:ref()
  if size == 0 then return end
  C.cell_post(C.runtime_cell(cell.runtime, to), C.TOKEN_MAIL, size, C.memory_copy_text(start, size))
  if size > 4 * BATCH_BYTES then
    batches[to]:free()
  else
    batches[to]:reset()
  end
end

---Sends what has gathered, as the end of every turn does.
function mail.flush()
  for index = #receivers, 1, -1 do
    dispatch(receivers[index])
    receivers[index] = nil
  end
end

cell.on_turn_end(mail.flush)

---An empty buffer to write a message into, for `mail.post`. One that is dropped half-written does no harm.
---@return string.buffer
function mail.draft() return draft:reset() end

---@param to integer a cell's id
---@param route string
---@param content string.buffer
function mail.post(to, route, content)
  local batch = batches[to] or new_buffer()
  if #batch == 0 then
    batches[to], receivers[#receivers + 1], last_routes[to] = batch:encode(cell.id), to, ""
  end
  -- If the memory limit refuses the room, that must happen before the route is written.
  if #content > BATCH_BYTES then batch:reserve(#content + BATCH_BYTES) end
  -- False stands for the route of the message before.
  batch:encode(route ~= last_routes[to] and route):put(content)
  last_routes[to] = route
  if #batch >= SENT_AT_BYTES then dispatch(to) end
end

---For hot paths, which write and read their own messages.
---@param route string the module's name, and if it has several routes, a "#" and a word
---@param reader eddy.MailReader
function mail.read(route, reader) readers[route] = reader end

local incoming, BYTES = new_buffer(), ffi.typeof "const char *"

-- A function without a loop, so that the JIT compiles it.
---@param size number
---@param payload ffi.cdata*
---@return integer from
local function open(size, payload)
  return (incoming:set(ffi.cast(BYTES, payload), size):decode()) --[[@as integer]]
end

---@param size number
---@param payload ffi.cdata*
function mail.receive(size, payload)
  local from, route = open(size, payload), ""
  while #incoming > 0 do
    route = incoming:decode() --[[@as string]] or route
    if not readers[route] then require(route:match "^[^#]*") end
    readers[route](incoming, from)
  end
  incoming:reset()
  C.free(payload)
end

---@param content string.buffer
---@param ... any
---@return string.buffer content
local function pack_all(content, ...)
  content:encode(select("#", ...))
  for index = 1, select("#", ...) do
    message.pack(content, (select(index, ...)))
  end
  return content
end

---@param content string.buffer
---@return table values with their count in `n`
local function unpack_all(content)
  local values = { n = content:decode() }
  for index = 1, values.n do
    values[index] = message.unpack(content)
  end
  return values
end

---A function that sends its arguments, copied, to `receive` in the cell of that id. What is no message raises.
---@param route string as for `mail.read`
---@param receive fun(from: integer, ...: any) runs outside any handler
---@return fun(to: integer, ...: any)
function mail.route(route, receive)
  mail.read(route, function(content, from)
    local values = unpack_all(content)
    receive(from, unpack(values, 1, values.n))
  end)
  return function(to, ...) mail.post(to, route, pack_all(mail.draft(), ...)) end
end

---An error that any cell can take: without the user's own value, if that is no message.
---@param err eddy.Error
---@return eddy.Error
function mail.portable(err)
  if pcall(message.copy, err) then return err end
  local plain = errors.bare(err.kind, err.message)
  plain.traceback, plain.where, plain.permanent, plain.passing = err.traceback, err.where, err.permanent, err.passing
  return plain
end

local callers = Slots.new()

local answer = mail.route("eddy.runtime.mail", function(_, call, ok, value)
  local caller = callers:remove(call)
  if caller then (ok and fiber.wake or fiber.fail)(caller, value) end
end)

---@param call integer
local function forget(call) callers:remove(call) end

---A function that runs `serve` as a handler in the cell of that id, and waits for its one value or its error.
---@param route string as for `mail.read`
---@param what string the call that the user made
---@param serve fun(...: any): any
---@return fun(to: integer, ...: any): any
function mail.procedure(route, what, serve)
  local function run(request)
    local from, call = request.from, request.call
    local ok, value = xpcall(serve, errors.capture, unpack(request, 1, request.n))
    if ok then
      ok, value = xpcall(answer, errors.capture, from, call, true, value)
    end
    if not ok then answer(from, call, false, mail.portable(errors.capture(value))) end
  end
  mail.read(route, function(content, from)
    local request = unpack_all(content)
    request.from, request.call = from, content:decode()
    fiber.spawn(run, request)
  end)
  return function(to, ...)
    local caller = fiber.prepare(what)
    local arguments = pack_all(mail.draft(), ...)
    local call = callers:add(caller)
    mail.post(to, route, arguments:encode(call))
    return fiber.suspend(caller, forget, call)
  end
end

return mail
