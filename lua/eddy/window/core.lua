-- The open windows of one definition. It drives a host's core (host/window/core_ffi.h), does what that leaves to Lua,
-- and turns its rows into results.
local Selection = require "eddy.stream.selection"
local cell = require "eddy.runtime.cell"
local columns = require "eddy.window.columns"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local lifecycle = require "eddy.runtime.lifecycle"
local memory = require "eddy.runtime.memory"
local message = require "eddy.value.message"
local native = require("eddy.value.codec").native
local new_table = require "table.new"
local readers = require "eddy.stream.operator.readers"
local wait = require "eddy.runtime.wait"
local C = require("eddy.base.host").bind("stream/batch", "stream/time", "value/selection", "window/core")

local WHAT = "a window"
local MOST_TRIES, RETRY_POLICY = 10, { backoff = 100 }
local DONE, PAUSED = C.STEP_DONE, C.STEP_PAUSED

local lent = require("string.buffer").new()
local size_out, count_out = ffi.new "size_t[1]", ffi.new "int32_t[1]"

---@class eddy.WindowCore
---@field definition eddy.WindowDefinition
---@field handle ffi.cdata*
---@field status any `const struct core_status *`
---@field folds eddy.Folds|false
---@field is_retired boolean
---@field log eddy.WindowLog|false if it is durable
---@field running_at number the time of the row that `run` has now, or infinity
---@field private running_place integer that of the row in hand
---@field private running_id string|false its id, once that has been needed
---@field private operator eddy.WindowOperator
---@field private what string
---@field private computed table<integer, eddy.ColumnReader>
---@field private matches (fun(row: table): boolean?, eddy.Error?)|false what the host cannot decide of `when`
---@field private script eddy.RowScript|false
---@field private events any `const struct timed_events *`
---@field private built any the event at `built_place`
---@field private built_place integer
---@field private has_failed boolean an event has, since it was last fed
---@field private memory_error? eddy.Error
local Core = {}
Core.__index = Core

---@param definition eddy.WindowDefinition
---@param is_durable boolean
---@return ffi.cdata*
local function new_handle(definition, is_durable)
  local settings = ffi.new("struct core_settings", {
    shape = C["SHAPE_" .. definition.shape:upper()],
    size = definition.size,
    step = definition.step,
    zone = definition.zone and require("eddy.base.zone").load(definition.zone),
    reach = { definition.later or 0, definition.earlier or 0 },
    gives_alone = { definition.kind ~= "inner", definition.kind == "full" },
    is_durable = is_durable,
    takes_any_key = definition.any_key or false,
    has_folds = definition.folds[1] ~= nil,
  })
  return ffi.gc(C.core_new(settings), C.core_free)
end

---@param operator eddy.WindowOperator
---@param definition eddy.WindowDefinition
---@return eddy.WindowCore
function Core.new(operator, definition)
  local what, handle = operator.spec.what, new_handle(definition, operator.is_durable)
  local self = setmetatable({
    operator = operator,
    what = what,
    handle = handle,
    status = C.core_status(handle),
    computed = columns.add(handle, what, definition),
    folds = definition.folds[1] and require("eddy.window.folds").new(what, definition.folds, operator.is_durable)
      or false,
    is_retired = false,
    log = false,
    running_at = math.huge,
    built_place = -1,
    has_failed = false,
  }, Core)
  self:define_results(definition)
  return self
end

---@private
---@param definition eddy.WindowDefinition
function Core:define_results(definition)
  local when, what = definition.when, self.what
  -- The host's rows lack the totals of folds, so then it can rule none out.
  local selection = when
    and Selection.new { where = self.folds and require("eddy.value.pattern").compile(when) or when }
  C.core_set_when(self.handle, selection and selection.handle, not (selection and selection.test))
  self.definition, self.matches =
    definition, selection and selection.test and readers.contained(what, selection.test) or false
  self.script = definition.run and require("eddy.window.script").new(what, definition, self.operator.is_durable)
    or false
end

---Goes on under a definition whose state is the same, and lets go of the former one's functions.
---@param definition eddy.WindowDefinition
function Core:redefine(definition)
  local unused = new_handle(definition, false)
  self.computed = columns.add(unused, self.what, definition)
  if self.folds then self.folds:redefine(definition.folds) end
  self:define_results(definition)
end

function Core:retire()
  self.is_retired = true
  C.core_retire(self.handle)
end

---@param earlier? eddy.WindowCore
function Core:follow(earlier) C.core_follow(self.handle, earlier and earlier.handle) end

function Core:close() C.core_free(ffi.gc(self.handle, nil)) end

---@return number
function Core:next_deadline() return C.core_next_deadline(self.handle) end

---@private
---@return any # the event in hand, which must not be changed
function Core:event()
  local place = self.status.place
  if place ~= self.built_place then
    self.built, self.built_place = self.operator:build_event(self.events, place), place
  end
  return self.built
end

---@private
---@param err eddy.Error
function Core:refuse(err)
  self.has_failed = true
  self.operator:fail_event(self.events, self.status.place, err)
  C.core_pass_over(self.handle)
end

---@private
---@param place integer
---@return ffi.cdata* bytes
---@return integer size
function Core:packed_row(place)
  local ends = self.status.row_ends
  local start = place > 0 and ends[place - 1] or 0
  return self.status.packed_rows + start, ends[place] - start
end

---@private
---@param place integer
---@return table
function Core:build_row(place) return (native.unpack(self:packed_row(place))) end

---@package
function Core:on_compute()
  local value, err = self.computed[self.status.column](self:event())
  err = err or columns.answer(self.handle, value)
  if err then self:refuse(err) end
end

---@package
function Core:on_fold()
  local err = self.folds:add(self.status.group_id, self:event())
  if err then return self:refuse(err) end
  C.core_answer(self.handle, nil, 0)
end

---@package
function Core:on_judge()
  local place = self.status.row_count - 1
  local row = self:build_row(place)
  if self.folds then self.folds:fill(row, false) end
  local matches, err = self.matches(row)
  if err then self.operator:fail_row(row, err) end
  if self.folds and not matches then self.folds:fill(self:build_row(place), true) end
  C.core_judge(self.handle, matches or false)
end

---@package
function Core:on_no_key()
  self:refuse(readers.key_error(self.what, self.definition.columns[self.status.column + 1].source, self:event()))
end

---@package
function Core:on_no_number()
  self:refuse(columns.number_error(self.what, self.definition.columns[self.status.column + 1], self:event()))
end

---@package
function Core:on_late() self:refuse(require("eddy.stream.time.key_rows").late_error(self.status.late_by)) end

---@package
function Core:on_out_of_range()
  self:refuse(errors.bare("invalid", self.what .. ": the event's time is more than 100,000 years from 1970"))
end

---@package
function Core:on_no_room()
  self:refuse(errors.bare("memory", self.what .. " cannot hold more: " .. self.memory_error.message))
end

local ACTIONS = {
  [C.STEP_COMPUTE] = Core.on_compute,
  [C.STEP_FOLD] = Core.on_fold,
  [C.STEP_JUDGE] = Core.on_judge,
  [C.STEP_NO_KEY] = Core.on_no_key,
  [C.STEP_NO_NUMBER] = Core.on_no_number,
  [C.STEP_LATE] = Core.on_late,
  [C.STEP_OUT_OF_RANGE] = Core.on_out_of_range,
  [C.STEP_NO_ROOM] = Core.on_no_room,
}

---Lets the cell's other handlers run if the turn is over, and waits while the output is full.
---@param output eddy.OperatorOutput
local function yield_if_due(output)
  if cell.turn_is_over() then wait.turn(WHAT) end
  while output:is_full() do
    output.room:wait(WHAT)
  end
end

---@private
---@param row table
---@param time number
---@return eddy.Error?
function Core:give_results(row, time)
  local operator, script = self.operator, self.script
  if not script then return operator:write(row, time) end
  operator:trace("row", row)
  self.running_at = time
  local ok, value, emitted = script:run(row, self)
  self.running_at = math.huge
  if not ok then return value end
  for number = 1, emitted and #emitted or 0 do
    ---@cast emitted any[]
    local err = operator:write(emitted[number], time)
    if err then return err end
  end
  if value ~= nil then return operator:write(value, time) end
end

---For a durable window.
---@return string # the same if that row is given again, after a failure or a crash
function Core:id_of_running_row()
  if not self.running_id then
    local place = self.running_place
    self.running_id = self.operator.sends:add(ffi.string(self:packed_row(place)), self.status.row_times[place])
  end
  return self.running_id --[[@as string]]
end

---@private
---@param place integer
---@param row table
---@param err eddy.Error a passing one, such as a database's that has lost its connection
---@return eddy.Error?
function Core:retry_row(place, row, err)
  local retry = require "eddy.runtime.retry"
  for failures = 1, MOST_TRIES - 1 do
    local has_slept, cancelled = pcall(wait.sleep, retry.pause_ms(RETRY_POLICY, failures), WHAT)
    if not has_slept then return errors.capture(cancelled) end
    local again = self:give_results(self.folds and row or self:build_row(place), self.status.row_times[place])
    if not (again and again.passing) then return again end
    err = again
  end
  return err
end

---@private
---@param place integer
---@param row table
---@return boolean done false if the end of the run has cut it off
function Core:give_row(place, row)
  if self.folds then self.folds:fill(row, true) end
  for number = 1, self.definition.lost and #self.definition.lost or 0 do
    row[self.definition.lost[number]] = nil
  end
  self.running_place, self.running_id = place, false
  local err = self:give_results(row, self.status.row_times[place])
  if err and err.passing then err = self:retry_row(place, row, err) end
  if err and lifecycle.caused(err) then return false end
  -- `run` may have changed the row.
  if err then self.operator:fail_row(self.folds and row or self:build_row(place), err) end
  return true
end

---@private
---@return boolean done
function Core:give_rows()
  local operator, count, place = self.operator, self.status.row_count, 0
  local are_plain = not (self.script or self.folds or self.definition.lost) and operator:takes_lines()
  operator:count_rows(count)
  -- Compiled code cannot call the builder, so it is called once for all.
  local built = not are_plain and new_table(count, 0)
  if built then native.unpack_all(self.status.packed_rows, self.status.row_ends[count - 1], built) end
  while place < count do
    local lines = are_plain and C.core_rows_as_lines(self.handle, place, count_out, size_out)
    if are_plain and count_out[0] > 0 then
      ---@cast lines any
      local written = count_out[0]
      lent:set(lines, tonumber(size_out[0]) --[[@as integer]])
      local text = operator.output.needs_times and lent:tostring() or lent
      operator.output:write_lines(text, written, self.status.row_times + place - 1)
      place = place + written
    elseif
      self:give_row(place, built and built[place + 1] or self:build_row(place))
      and (place % 64 < 63 or pcall(yield_if_due, operator.output))
    then
      place = place + 1
    else
      return false
    end
  end
  C.core_clear_rows(self.handle)
  return true
end

---@private
---@return integer room
function Core:find_room()
  self.memory_error = memory.judge_intake(self.operator:count_all_open())
  if not self.memory_error then return C.ROOM_FOR_ALL end
  return memory.is_far_passed() and C.ROOM_FOR_NOTHING or C.ROOM_FOR_OPEN_WINDOWS
end

-- Each costs a call of Lua, which may allocate, so the turn and the memory are looked at this often.
local ACTIONS_PER_YIELD = 256

---@private
---@return boolean done
function Core:run()
  local handle, operator = self.handle, self.operator
  while true do
    local room, outcome = self:find_room(), PAUSED
    for _ = 1, ACTIONS_PER_YIELD do
      outcome = C.core_step(handle, room)
      if outcome == DONE or outcome == PAUSED then break end
      ACTIONS[outcome](self)
    end
    operator:count_open()
    if self.status.row_count > 0 and not self:give_rows() then return false end
    if not pcall(yield_if_due, operator.output) then return false end
    if outcome == DONE then return true end
  end
end

---May wait.
---@param events ffi.cdata* a `const struct timed_events *`
---@param first integer
---@param count integer
---@param floor number
---@return boolean done false if the end of the run has cut it off
---@return boolean has_failed whether any of the events has
function Core:take(events, first, count, floor)
  self.events, self.built_place, self.has_failed = events, -1, false
  C.core_feed(self.handle, events, first, first + count, floor)
  local done = self:run()
  self.built = nil
  return done, self.has_failed
end

---May wait.
---@param clock number
---@param floor number
---@return boolean done
function Core:advance(clock, floor)
  C.core_advance(self.handle, clock, floor)
  return self:run()
end

---@param key? any
---@param limit integer
---@param rows table[] gains rows, until it has that many
function Core:list(key, limit, rows)
  local packed = key ~= nil and message.to_string(key) or nil
  local list = C.core_list(self.handle, packed, packed and #packed or 0, math.min(limit - #rows, 2 ^ 31 - 1), size_out)
  for _, row in ipairs((native.unpack(list, tonumber(size_out[0])))) do
    if self.folds then self.folds:fill(row, false) end
    rows[#rows + 1] = row
  end
end

return Core
