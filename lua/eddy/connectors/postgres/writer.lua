-- Stores lines of JSON as rows of a table, in their order.
--
-- A *piece* is consecutive rows that are stored in one transaction: by COPY where that means the same, and else by a
-- pipeline of prepared INSERTs. The first piece is all of the rows. After a refusal the next is half as large, until
-- the row that is refused stands alone; after a success it is twice as large.
local C = require "eddy.connectors.postgres.native"
local Connection = require "eddy.connectors.postgres.connection"
local Deadline = require "eddy.connectors.postgres.deadline"
local Outage = require "eddy.runtime.outage"
local Table = require "eddy.connectors.postgres.table"
local clock = require "eddy.runtime.clock"
local errors = require "eddy.base.errors"
local faults = require "eddy.connectors.postgres.faults"
local ffi = require "ffi"
local options = require "eddy.base.options"

-- The table's definition is read for each round, as an INSERT would convert values to a column's former type with no
-- error. COPY leaves that to the server, and its rounds are too quick for so many reads.
local COPY_DEFINITION_LIFE_MS = 100
local MOST_STATEMENTS_A_PIECE = 64
-- During a round of this size, the next is converted this often.
local LARGE_ROUND_BYTES, AHEAD_MS = 64 * 1024, 1
---Errors that no row is to blame for: the statement, the login, the database, the schema, the state of the table.
local NOT_OF_ROWS =
  { ["0A"] = true, ["26"] = true, ["28"] = true, ["3D"] = true, ["3F"] = true, ["42"] = true, ["55"] = true }
local DENIED = "42501"
---The statements here are well formed, so this is of a value, such as a `tsquery`.
local SYNTAX_ERROR = "42601"

---One call of `store`. It outlasts a connection, so that what has been committed is not sent again.
---@class eddy.PostgresRound
---@field text string
---@field done integer the bytes of the rows that are stored or refused
---@field piece_size number
---@field refusals eddy.Refusal[]
---@field has_read_again boolean the table's definition, as is done before any row is refused
---@field converted? ffi.cdata* the rows of the start of the text, if they were converted ahead

---@class eddy.PostgresWriter: eddy.Destination
---@field outage eddy.Outage
---@field private what string
---@field private settings { table: string, keys: string[], ignores_extra: boolean }
---@field private connect fun(): eddy.PostgresConnection
---@field private deadline eddy.PostgresDeadline
---@field private connection eddy.PostgresConnection
---@field private table eddy.PostgresTable
---@field private read_at number when that was read on this connection
---@field private arriving string.buffer the sink's, which gathers the next round
---@field private ahead? ffi.cdata* the rows of the start of that
---@field private alarm? eddy.Alarm
local Writer = {}
Writer.__index = Writer

---@param what string
---@param url string
---@param settings { table: string, keys: string[], ignores_extra: boolean }
---@return eddy.Destination
function Writer.new(what, url, settings)
  return setmetatable({
    what = what,
    settings = settings,
    connect = function() return Connection.open(what, url) end,
    deadline = Deadline.new(what),
    outage = Outage.new(what),
    may_refuse = true,
  }, Writer)
end

---@private
---@return ffi.cdata* # `struct postgres_rows *`, which the caller frees
function Writer:new_rows()
  return C.postgres_rows_new(self.table.native, #self.table.columns, self.settings.ignores_extra)
end

---@private
---@param round? eddy.PostgresRound
function Writer:drop_ahead(round)
  C.postgres_rows_free(self.ahead)
  C.postgres_rows_free(round and round.converted)
  self.ahead = nil
  if round then round.converted = nil end
end

---While the server works on one round, this converts what arrives for the next, so that the server need not wait.
---@private
function Writer:convert_ahead()
  self.alarm = clock.alarm(AHEAD_MS, self.convert_ahead, self, true)
  if not self.table or #self.arriving == 0 then return end
  self.ahead = self.ahead or self:new_rows()
  C.postgres_rows_extend(self.ahead, self.arriving:ref())
end

---@private
function Writer:stop_converting()
  if self.alarm then clock.clear(self.alarm) end
  self.alarm = nil
end

---@private
---@param round eddy.PostgresRound
function Writer:read_table(round)
  local fresh = Table.read(self.connection, self.deadline, self.settings.table, self.settings.keys)
  self.read_at = clock.real()
  if self.table and self.table.text == fresh.text then return end
  self:drop_ahead(round)
  self.connection:forget()
  self.table = fresh
end

---@private
---@return boolean # whether it stores rows by COPY where it can
function Writer:copies() return self.table and self.table.takes_copy and #self.settings.keys == 0 or false end

local size_out = ffi.new "size_t[1]"

---@private
---@param rows ffi.cdata*
---@param first integer
---@param count integer
---@return eddy.PostgresError|false err
---@return integer count of the rows that were tried, which may be fewer
function Writer:insert(rows, first, count)
  local connection, all, names, by_columns, distinct = self.connection, C.postgres_rows_all(rows), {}, {}, 0
  connection:limit_statements(self.deadline)
  for index = first, first + count - 1 do
    local chosen = all[index].fault == C.POSTGRES_ROW_SOUND and ffi.string(C.postgres_rows_columns(rows, index, 1))
    if chosen and not by_columns[chosen] then
      if distinct == MOST_STATEMENTS_A_PIECE then break end
      local sql = self.table:insert(chosen)
      by_columns[chosen], distinct = (connection:find(sql) or connection:prepare(self.deadline, sql)).name, distinct + 1
    end
    names[#names + 1] = chosen and by_columns[chosen]
  end
  if distinct == 0 then return false, count end
  local function send(handle)
    for place, name in ipairs(names) do
      if name then C.postgres_pipeline_add(handle, name, C.postgres_rows_parameters(rows, first + place - 1)) end
    end
    C.postgres_send_pipeline(handle)
  end
  return (connection:request(self.deadline, send)), #names
end

---Passes over the rows that could not be converted.
---@private
---@param rows ffi.cdata*
---@param first integer
---@param count integer
---@return eddy.PostgresError|false err
---@return integer count of the rows that were tried
function Writer:store_piece(rows, first, count)
  local columns = self:copies() and C.postgres_rows_columns(rows, first, count)
  local chosen = columns and columns ~= nil and ffi.string(columns) or ""
  if not chosen:find("1", 1, true) then return self:insert(rows, first, count) end
  local function send(handle)
    C.postgres_send_script(handle, self.table:copy(chosen))
    local data = C.postgres_rows_copy(rows, first, count, size_out)
    C.postgres_give_copy_data(handle, data, size_out[0])
  end
  return (self.connection:request(self.deadline, send)), count
end

---@private
---@param rows ffi.cdata*
---@param index integer
---@return eddy.Error? # why the row could not be converted
function Writer:fault_of(rows, index)
  local fault = C.postgres_rows_all(rows)[index].fault
  if fault == C.POSTGRES_ROW_SOUND then return nil end
  local field, why = ffi.string(C.postgres_rows_faulty_field(rows, index)), "a row must be an object"
  if fault == C.POSTGRES_ROW_ZERO_BYTE then
    why = ("the field %s holds a zero byte, which PostgreSQL's text cannot"):format(errors.show(field))
  elseif fault == C.POSTGRES_ROW_UNKNOWN_FIELD then
    why = "no column takes the field "
      .. options.unknown(field, self.table.by_name)
      .. " (extra=ignore leaves such fields out)"
  end
  return errors.bare("invalid", self.what .. ": " .. why)
end

---@private
---@param err eddy.PostgresError
---@return boolean
function Writer:is_refusal(err)
  if err.sqlstate == SYNTAX_ERROR or err.sqlstate == DENIED and self.table.has_policies then return true end
  return err.is_raised or not faults.is_among(err, NOT_OF_ROWS)
end

---@private
---@param round eddy.PostgresRound
---@param rows ffi.cdata* converted from the text that is not done
---@return boolean is_done false if the table's definition is to be read again first
function Writer:store_rows(round, rows)
  local all, total, base, first = C.postgres_rows_all(rows), C.postgres_rows_count(rows), round.done, 0
  local has_faulty = C.postgres_rows_count_faulty(rows) > 0
  if has_faulty and not round.has_read_again then return false end
  while first < total do
    local err, count = self:store_piece(rows, first, math.min(round.piece_size, total - first))
    -- Also after a passing fault, as a smaller piece is less likely to meet a deadlock or a statement timeout.
    round.piece_size = err and math.ceil(count / 2) or math.max(round.piece_size, 2 * count)
    if err and err.kind ~= "io" and not round.has_read_again then return false end
    if err and (err.kind == "io" or not self:is_refusal(err)) then error(err) end
    if not err or count == 1 then
      for index = first, (err or has_faulty) and first + count - 1 or -1 do
        local refusal, start = err or self:fault_of(rows, index), base + all[index].start
        if refusal then
          table.insert(
            round.refusals,
            { offset = start, line = round.text:sub(start + 1, start + all[index].size), err = refusal }
          )
        end
      end
      first = first + count
      round.done = first < total and base + all[first].start or #round.text
    end
  end
  return true
end

---@private
---@param round eddy.PostgresRound
function Writer:store_rest(round)
  if not (self.connection and self.connection:is_open()) then
    self.connection, self.read_at = self.connect(), -math.huge
  end
  if not (self:copies() and clock.real() - self.read_at < COPY_DEFINITION_LIFE_MS) then self:read_table(round) end
  while true do
    local rest, size = ffi.cast("const char *", round.text) + round.done, #round.text - round.done
    local rows = round.converted or self:new_rows()
    round.converted = nil
    C.postgres_rows_extend(rows, rest, size)
    local ok, is_done = pcall(self.store_rows, self, round, rows)
    C.postgres_rows_free(rows)
    if not ok then error(is_done, 0) end
    if is_done then return end
    self:read_table(round)
    round.has_read_again = true
  end
end

---@private
---@param round eddy.PostgresRound
---@return string? cause of a fault that may pass
function Writer:try(round)
  local ok, err = pcall(self.store_rest, self, round)
  if ok then return nil end
  -- The sink may now give what it has gathered to another destination.
  self:stop_converting()
  self:drop_ahead(round)
  ---@cast err any
  if err.kind ~= "io" then error(err, 0) end
  -- After a failover the same address may lead to another server.
  self:close()
  return faults.cause(self.what, err)
end

---@param buffer string.buffer
---@return eddy.Refusal[]?
---@return string? unstored
function Writer:store(buffer)
  local round = { text = buffer:get(), done = 0, piece_size = math.huge, refusals = {}, has_read_again = false }
  round.converted, self.ahead, self.arriving = self.ahead, nil, buffer
  if round.text == "" then
    self:drop_ahead(round)
    -- A reload asks this of a new destination: a wrong table or password refuses the reload, and an outage does not.
    if not self.table then self:try(round) end
    return round.refusals
  end
  if #round.text >= LARGE_ROUND_BYTES then self:convert_ahead() end
  local ok, err = pcall(self.outage.retry, self.outage, function() return self:try(round) end, "release")
  self:stop_converting()
  if ok then return round.refusals end
  if rawequal(err, Outage.GIVEN_UP) then return nil, round.text end
  error(err, 0)
end

function Writer:close()
  self:drop_ahead()
  if self.connection then self.connection:close() end
end

return Writer
