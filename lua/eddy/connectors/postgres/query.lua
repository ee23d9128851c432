-- Runs the user's SQL on a connection.
local C = require "eddy.connectors.postgres.native"
local clock = require "eddy.runtime.clock"
local faults = require "eddy.connectors.postgres.faults"
local ffi = require "ffi"
local json = require "eddy.json"
local parameters = require "eddy.connectors.postgres.parameters"
local refuse_rounded = require "eddy.connectors.postgres.long_decimals"

local query = {}

---The server has rolled the work back, and doing it again may succeed: a serialization failure, a deadlock.
query.CONFLICTS = { ["40001"] = true, ["40P01"] = true }
---The statement no longer fits its tables, or the server has dropped it.
local STALE = { ["0A000"] = true, ["26000"] = true }
---What a change of a column's type can cause, since a statement keeps the types that it was prepared with.
local MAYBE_STALE = { ["0A"] = true, ["22"] = true, ["26"] = true, ["42"] = true }
---A column may also be given a wider type, whose values the former parameter would round with no error.
local STATEMENT_LIFE_MS = 1000
---When this cell last changed a table itself, by the steady clock. No statement from before then is used.
local altered_at = -math.huge
---The server is shutting down, and has rolled back what had not completed.
local SHUTDOWN = "57P01"

---@alias eddy.PostgresArguments { n: integer, [integer]: any }

---Only a script can hold several statements. A semicolon in a literal is taken for one too, which does no harm.
---@param sql string
---@param given eddy.PostgresArguments
---@return boolean
local function is_script(sql, given) return given.n == 0 and sql:find(";", 1, true) ~= nil and sql:find ";%s*%S" ~= nil end

---@param connection eddy.PostgresConnection
---@param deadline eddy.PostgresDeadline
---@param sql string
---@param given eddy.PostgresArguments
---@return eddy.PostgresStatement? # nil for a script
local function prepare(connection, deadline, sql, given)
  if is_script(sql, given) then return connection:learn_all_types(deadline) end
  connection:limit_statements(deadline)
  return connection:prepare(deadline, sql)
end

---@param sql string
---@return boolean
local function may_alter(sql)
  local statements = ";" .. sql:lower()
  return (statements:find ";%s*alter%s" or statements:find ";%s*drop%s") ~= nil
end

---@param hex string
---@return string
local function byte_of(hex) return string.char(tonumber(hex, 16)) end

---@param rows table[]
---@param name string
local function decode_bytes(rows, name)
  for _, row in ipairs(rows) do
    local hex = type(row[name]) == "string" and row[name]:match "^\\x(%x*)$"
    if hex then row[name] = hex:gsub("..", byte_of) end
  end
end

---Leaves the outcome in the connection's reply. It raises for a wait that is cut short and for a wrong parameter.
---@param connection eddy.PostgresConnection
---@param deadline eddy.PostgresDeadline
---@param sql string
---@param given eddy.PostgresArguments
---@return eddy.PostgresError|false err
---@return boolean? may_repeat with an error: nothing was committed, and another try may succeed
function query.send(connection, deadline, sql, given)
  local statement = connection:find(sql)
  if statement and statement.prepared_at <= math.max(clock.steady() - STATEMENT_LIFE_MS, altered_at) then
    statement = nil
  end
  local is_reused = statement ~= nil
  if not statement then
    local ok, outcome = pcall(prepare, connection, deadline, sql, given)
    ---@cast outcome any
    if not ok and outcome.kind ~= "io" and not outcome.sqlstate then error(outcome, 0) end
    if not ok then return outcome, not connection:is_open() or faults.is_among(outcome, query.CONFLICTS) end
    statement = outcome
  end
  if not is_reused and may_alter(sql) then altered_at = clock.steady() end
  if not statement then return (connection:request(deadline, C.postgres_send_script, sql)), false end
  -- A stale statement would fail the whole transaction, so there the server parses the text anew.
  local name = connection.reply.transaction == C.POSTGRES_NO_TRANSACTION and statement.name or nil
  local encoded = parameters.encode(connection.what, given, statement.parameters)
  refuse_rounded(connection.what, given, statement.parameters)
  local err, completed = connection:request(deadline, C.postgres_send_query, name, sql, encoded)
  if not err then return false end
  if faults.is_among(err, MAYBE_STALE) then connection:forget(sql) end
  local may_pass = faults.is_among(err, query.CONFLICTS)
    or err.sqlstate == SHUTDOWN and completed == 0
    or is_reused and faults.is_among(err, STALE)
  -- A procedure may have committed part of its work.
  return err, may_pass and not (sql:find "^%s*[Cc][Aa][Ll][Ll]%f[%W]" or sql:find "^%s*[Dd][Oo]%f[%W]")
end

---After `send`: the rows, with `bytea` as bytes.
---@param connection eddy.PostgresConnection
---@return table[]
function query.rows(connection)
  local rows, names = connection:rows(), connection.reply.byte_columns
  if names == nil then return rows end
  for _, name in ipairs(json.decode(ffi.string(names))) do
    decode_bytes(rows, name)
  end
  return rows
end

---After `send`: how many rows the statement has changed or given.
---@param connection eddy.PostgresConnection
---@return integer
function query.affected(connection)
  -- It raises for a result that is too large.
  if connection.reply.outcome == C.POSTGRES_PAUSED then connection:rows() end
  return connection.reply.affected
end

return query
