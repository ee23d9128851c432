-- One connection to PostgreSQL, for one fiber at a time. A wait that is cut short, by a timeout or a cancellation,
-- cancels the request on the server and closes the connection, so that the cancellation can hit no later request.
local C = require "eddy.connectors.postgres.native"
local Deadline = require "eddy.connectors.postgres.deadline"
local Keepalive = require "eddy.runtime.keepalive"
local cell = require "eddy.runtime.cell"
local clock = require "eddy.runtime.clock"
local errors = require "eddy.base.errors"
local faults = require "eddy.connectors.postgres.faults"
local ffi = require "ffi"
local fiber = require "eddy.runtime.fiber"
local json = require "eddy.json"
local parameters = require "eddy.connectors.postgres.parameters"
local types = require "eddy.connectors.postgres.types"
local wait = require "eddy.runtime.wait"

local MOST_RESULT_MIB, MOST_STATEMENTS = 256, 256
-- How long the end of a run waits for a cancellation to reach the server.
local CANCEL_PATIENCE_MS = 1000
-- The forms that the host reads, whatever the server's defaults are.
local SET_UP = "set datestyle = iso; set bytea_output = hex; set extra_float_digits = 3"
local TEXT = types.new(0)

---@class eddy.PostgresStatement
---@field prepared_at number
---@field name string
---@field parameters eddy.PostgresType[]

---@class eddy.PostgresConnection
---@field what string
---@field handle any `struct postgres_connection *`; false once it is closed
---@field reply any `struct postgres_reply *`; not to be read once it is closed
---@field package token number
---@field package waiter eddy.Fiber|false
---@field private types table<integer, eddy.PostgresType> by OID
---@field private has_all_types boolean
---@field private statements table<string, eddy.PostgresStatement> by their text
---@field private prepared integer how many statements the server holds, forgotten ones included
---@field private last_number integer
local Connection = {}
Connection.__index = Connection

local awaited = Keepalive.new "io"

---@param handle any
local function close_handle(handle)
  local token, alarm
  local function stop_waiting()
    cell.unlisten(token)
    awaited:add(-1)
  end
  token = cell.listen(function()
    clock.clear(alarm)
    stop_waiting()
  end)
  if not C.postgres_close(handle, token) then return cell.unlisten(token) end
  awaited:add(1)
  alarm = clock.alarm(CANCEL_PATIENCE_MS, stop_waiting, nil, true)
end

function Connection:close()
  if not self.handle then return end
  cell.unlisten(self.token)
  close_handle(self.handle)
  self.handle, self.reply = false, false
end

---Closes it from outside the fiber that may be waiting for it.
---@param err eddy.Error what that fiber raises
function Connection:abort(err)
  if self.waiter then fiber.fail(self.waiter, err) end
  self:close()
end

---Also false for a connection that the server has closed while it was idle.
---@return boolean
function Connection:is_open()
  if self.handle and self.reply.is_lost then self:close() end
  return self.handle ~= false
end

---Sends a request and waits for its reply. Raises only if the wait is cut short.
---@param deadline eddy.PostgresDeadline
---@param send function one of `postgres_send_*`, or `postgres_resume`
---@param ... any its arguments after the connection
---@return eddy.PostgresError|false err
---@return integer? completed with an error: how many statements had run to their end
function Connection:request(deadline, send, ...)
  local waiter = fiber.prepare(deadline.what)
  send(self.handle, ...)
  self.waiter = waiter
  awaited:add(1)
  local interruption = deadline:suspend(waiter)
  awaited:add(-1)
  self.waiter = false
  interruption = interruption or not self.handle and errors.new("cancelled", self.what .. ": the connection was closed")
  if interruption then
    self:close()
    error(interruption)
  end
  local reply = self.reply
  if reply.outcome == C.POSTGRES_DONE or reply.outcome == C.POSTGRES_PAUSED then return false end
  local err, completed = faults.of_reply(self.what, reply), reply.completed
  if reply.is_lost then self:close() end
  return err, completed
end

---As `request`, but it raises every failure.
---@param deadline eddy.PostgresDeadline
---@param send function
---@param ... any
function Connection:require(deadline, send, ...)
  local err = self:request(deadline, send, ...)
  if err then error(err) end
end

---Runs eddy's own SQL, which has no parameters.
---@param deadline eddy.PostgresDeadline
---@param sql string
function Connection:run(deadline, sql) self:require(deadline, C.postgres_send_script, sql) end

---The rows of the last reply.
---@return table[]
function Connection:rows()
  local reply = self.reply
  if reply.outcome == C.POSTGRES_PAUSED then
    self:close()
    errors.raise("full", "%s: the result is over %d MiB; read it with db:rows", self.what, MOST_RESULT_MIB)
  end
  return reply.rows_size > 0 and json.decode(ffi.string(reply.rows, reply.rows_size)) or json.array()
end

---Runs eddy's own SQL, whose parameters are text.
---@param deadline eddy.PostgresDeadline
---@param sql string
---@param ... string?
---@return table[] rows
function Connection:select(deadline, sql, ...)
  local given, wanted = { n = select("#", ...), ... }, {}
  for index = 1, given.n do
    wanted[index] = TEXT
  end
  self:require(deadline, C.postgres_send_query, nil, sql, parameters.encode(self.what, given, wanted))
  return self:rows()
end

---@package
---@param oid integer
---@param found eddy.PostgresType
function Connection:add_type(oid, found)
  if self.types[oid] then return end
  self.types[oid] = found
  if found.is_array or found.kind ~= C.POSTGRES_TEXT then C.postgres_add_type(self.handle, oid, found.native) end
end

---@private
---@param deadline eddy.PostgresDeadline
---@param oids? integer[] default: all
function Connection:look_up_types(deadline, oids)
  for _, row in ipairs(self:select(deadline, types.LOOK_UP, oids and "{" .. table.concat(oids, ",") .. "}")) do
    self:add_type(row.oid, types.new(row.base, row.delimiter))
  end
end

---For SQL that the server cannot describe beforehand.
---@param deadline eddy.PostgresDeadline
function Connection:learn_all_types(deadline)
  if not self.has_all_types then self:look_up_types(deadline) end
  self.has_all_types = true
end

---@param deadline eddy.PostgresDeadline
---@param oids integer[]
---@return eddy.PostgresType[]
function Connection:types_of(deadline, oids)
  local unknown, found = {}, {}
  for _, oid in ipairs(oids) do
    if not self.types[oid] then unknown[#unknown + 1] = oid end
  end
  if #unknown > 0 then self:look_up_types(deadline, unknown) end
  for index, oid in ipairs(oids) do
    found[index] = self.types[oid] or TEXT
  end
  return found
end

---Has statements prepared anew, since what they were prepared for may have changed.
---@param sql? string default: all
function Connection:forget(sql)
  if sql then self.statements[sql] = nil end
  if not sql then self.statements = {} end
end

---Keeps the server from holding ever more statements. Those that `prepare` has given are then void.
---@param deadline eddy.PostgresDeadline
function Connection:limit_statements(deadline)
  if self.prepared < MOST_STATEMENTS or self.reply.transaction == C.POSTGRES_FAILED_TRANSACTION then return end
  self.statements, self.prepared = {}, 0
  self:run(deadline, "deallocate all")
end

---@param sql string
---@return eddy.PostgresStatement?
function Connection:find(sql) return self.statements[sql] end

---@param deadline eddy.PostgresDeadline
---@param sql string
---@return eddy.PostgresStatement
function Connection:prepare(deadline, sql)
  self.prepared, self.last_number = self.prepared + 1, self.last_number + 1
  local statement = { name = "eddy_" .. self.last_number, parameters = {}, prepared_at = clock.steady() }
  self:require(deadline, C.postgres_send_prepare, statement.name, sql)
  self:require(deadline, C.postgres_send_describe, statement.name)
  local oids, count = {}, self.reply.parameter_count
  for index = 1, count + self.reply.column_count do
    oids[index] = self.reply.oids[index - 1]
  end
  -- The host needs the columns' types too.
  table.move(self:types_of(deadline, oids), 1, count, 1, statement.parameters) ---@diagnostic disable-line: deprecated
  self.statements[sql] = statement
  return statement
end

---Raises an `io` error if the fault may pass.
---@param what string
---@param url string from `server.url`
---@return eddy.PostgresConnection
function Connection.open(what, url)
  local _, handle = wait.notice(
    what,
    function(token) C.postgres_connect(cell.handle, token, url) end,
    function(_, late) close_handle(late) end
  )
  local self = setmetatable({
    what = what,
    handle = ffi.cast("struct postgres_connection *", handle),
    reply = C.postgres_reply_of(handle),
    waiter = false,
    types = {},
    has_all_types = false,
    statements = {},
    prepared = 0,
    last_number = 0,
  }, Connection)
  self.token = cell.listen(function()
    if self.waiter then fiber.wake(self.waiter) end
  end)
  local ok, err = pcall(function()
    if self.reply.is_lost then error(faults.of_connecting(what, handle)) end
    C.postgres_attach(handle, self.token)
    C.postgres_shape_replies(handle, false, MOST_RESULT_MIB * 2 ^ 20)
    for oid, common in pairs(types.common()) do
      self:add_type(oid, common)
    end
    self:run(Deadline.new(what), SET_UP)
  end)
  if ok then return self end
  self:close()
  error(err, 0)
end

return Connection
