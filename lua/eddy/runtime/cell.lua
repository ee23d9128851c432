-- The cell that this Lua state belongs to, and who listens for the notices that C posts to it.
local Slots = require "eddy.base.slots"
local ffi = require "ffi"
local C = require("eddy.base.host").bind("cell/cell", "cell/runtime", "app/app")

local handle = C.cell_running()
local runtime = C.cell_runtime(handle)

local cell = {
  handle = handle, ---@type ffi.cdata* `struct cell *`
  runtime = runtime, ---@type ffi.cdata*
  app = ffi.cast("struct app *", C.runtime_owner(runtime)),
  id = C.cell_id(handle), ---@type integer
  is_main = C.cell_id(handle) == 0,
  is_virtual = C.cell_is_virtual(handle), ---@type boolean
  is_service = C.cell_is_service(handle), ---@type boolean
}

---Tells this run of the process from any other: when it began, to a fraction of a microsecond.
---@type number
cell.run = C.app_started_ms(cell.app)

---@return integer[] # the ids of the other cells that have been started
function cell.others()
  local ids, id = {}, 0
  while C.runtime_cell(runtime, id) ~= nil do
    if id ~= cell.id then ids[#ids + 1] = id end
    id = id + 1
  end
  return ids
end

---Runs outside any handler, so it must not wait, raise or call the user's code: it wakes or spawns a fiber for that.
---@alias eddy.Listener fun(status: number, payload: ffi.cdata*)

local listeners = Slots.new()
---@type table<integer, eddy.Listener>
local reserved_listeners = {}

---A listener that is sent payloads must stay until the last one has arrived, since it has to free them.
---@param listener eddy.Listener
---@param reserved? integer one of `enum reserved_token`
---@return number token for `cell_post`
function cell.listen(listener, reserved)
  if not reserved then return listeners:add(listener) end
  reserved_listeners[reserved] = listener
  return reserved
end

---Later notices for the token are dropped.
---@param token number
function cell.unlisten(token) listeners:remove(token) end

-- Apart from the loop, which is mostly too short to be compiled: the FFI is slow in the interpreter.
---@return eddy.Listener|false|nil listener nil if there is no notice
---@return number? status
---@return ffi.cdata*? payload
local function take_notice()
  local notice = C.cell_take_notice(handle)
  if notice == nil then return nil end
  local token = notice.token
  local listener = token > 0 and listeners:get(token) or reserved_listeners[token]
  return listener or false, tonumber(notice.status), notice.payload
end

function cell.deliver_notices()
  repeat
    local listener, status, payload = take_notice()
    ---@cast status number
    ---@cast payload ffi.cdata*
    if listener then listener(status, payload) end
  until listener == nil
end

---@type fun()[]
local at_turn_end = {}

---For handing over what was gathered during a turn. The hook must not wait or raise.
---@param hook fun()
function cell.on_turn_end(hook) at_turn_end[#at_turn_end + 1] = hook end

function cell.end_turn()
  for index = 1, #at_turn_end do
    at_turn_end[index]()
  end
end

---Code that runs many handlers in a row asks this between them, and if so lets the cell go on.
---@return boolean
function cell.turn_is_over()
  -- The JIT cannot compile a tail call that gives a boolean.
  return (C.cell_turn_is_over(handle))
end

return cell
