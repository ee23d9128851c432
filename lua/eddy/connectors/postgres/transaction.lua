-- What `db:transaction` gives its function.
local C = require "eddy.connectors.postgres.native"
local Deadline = require "eddy.connectors.postgres.deadline"
local errors = require "eddy.base.errors"
local faults = require "eddy.connectors.postgres.faults"
local fiber = require "eddy.runtime.fiber"
local options = require "eddy.base.options"
local query = require "eddy.connectors.postgres.query"
local wait = require "eddy.runtime.wait"

---@class eddy.PostgresTransaction
---@field private connection eddy.PostgresConnection
---@field private timeout_ms number
---@field private is_over boolean
---@field private is_busy boolean a statement is running; the function's tasks take turns
---@field private freed eddy.Signal
---@field private failure eddy.PostgresError|false the error that has aborted it
local Transaction = {}
Transaction.__index = Transaction

---@private
---@param what string
function Transaction:await_turn(what)
  while self.is_busy do
    self.freed:wait(what)
  end
end

---Whether statements can still succeed in it.
---@private
---@return boolean
function Transaction:is_sound()
  return self.connection:is_open() and self.connection.reply.transaction ~= C.POSTGRES_FAILED_TRANSACTION
end

---@private
---@return eddy.Error
function Transaction:cause_of_loss()
  local failure = self.failure
  if failure then return failure end
  local err = errors.new("io", self.connection.what .. ": the connection was lost in a transaction")
  err.passing = "fault"
  return err
end

---@param connection eddy.PostgresConnection
---@param deadline eddy.PostgresDeadline
---@param read function
---@param sql string
---@param given eddy.PostgresArguments
---@return any
local function send_and_read(connection, deadline, read, sql, given)
  local err = query.send(connection, deadline, sql, given)
  if err then error(err) end
  return read(connection)
end

---@private
---@param what string
---@param read function `query.rows` or `query.affected`
---@param sql string
---@param given eddy.PostgresArguments
---@return any
function Transaction:run(what, read, sql, given)
  options.argument(what .. ": the query", options.name, sql)
  self:await_turn(what)
  if self.is_over then errors.raise("invalid", "%s: the transaction has ended", what) end
  if not self.connection:is_open() then error(self:cause_of_loss()) end
  self.is_busy = true
  local ok, outcome = pcall(send_and_read, self.connection, Deadline.new(what, self.timeout_ms), read, sql, given)
  self.is_busy = false
  self.freed:notify()
  self.failure = not self:is_sound() and (self.failure or not ok and errors.capture(outcome)) --[[@as eddy.PostgresError]]
  if not ok then error(outcome, 0) end
  if self.connection.reply.transaction == C.POSTGRES_NO_TRANSACTION then
    self.is_over = true
    errors.raise("invalid", "%s: the query has ended the transaction; return to commit, and raise to roll back", what)
  end
  return outcome
end

---@param sql string
---@param ... any
---@return table[] rows
function Transaction:query(sql, ...)
  errors.require_colon(self, Transaction, "tx:query")
  return self:run("tx:query", query.rows, sql, { n = select("#", ...), ... })
end

---@param sql string
---@param ... any
---@return integer count of the rows that it has changed
function Transaction:execute(sql, ...)
  errors.require_colon(self, Transaction, "tx:execute")
  return self:run("tx:execute", query.affected, sql, { n = select("#", ...), ... })
end

---@private
---@param sql string
---@return eddy.PostgresError|false
function Transaction:control(sql)
  return (self.connection:request(Deadline.new("db:transaction", self.timeout_ms), C.postgres_send_script, sql))
end

---@param ok boolean
---@param ... any
---@return table
local function pack(ok, ...) return { ok = ok, n = select("#", ...), ... } end

---Ends a transaction that is not to commit. If that cannot be done, the pool closes the connection, which also ends it.
---@private
---@param raised any
---@return any raised
---@return boolean may_repeat
function Transaction:roll_back(raised)
  local cause = self.failure or not self.connection:is_open() and self:cause_of_loss()
  local is_lost = cause and cause.kind == "io" and not self.connection:is_open()
  if self.connection:is_open() and fiber.can_wait() then pcall(self.control, self, "rollback") end
  return raised, is_lost or cause and faults.is_among(cause --[[@as eddy.PostgresError]], query.CONFLICTS)
end

---Waits for a statement that one of the function's tasks has left running. If the wait is cut short, so is that.
---@private
function Transaction:close()
  self.is_over = true
  local ok, err = pcall(self.await_turn, self, "db:transaction")
  if ok then return end
  self.connection:abort(errors.capture(err))
  error(err, 0)
end

---One try at a transaction.
---@param connection eddy.PostgresConnection
---@param timeout_ms number for each statement
---@param body fun(tx: eddy.PostgresTransaction): ...
---@return any err false if it has committed
---@return any outcome what the function returned, with the count in `n`; or with an error, whether to try again
function Transaction.try(connection, timeout_ms, body)
  local self = setmetatable({
    connection = connection,
    timeout_ms = timeout_ms,
    is_over = false,
    is_busy = false,
    freed = wait.signal(),
    failure = false,
  }, Transaction)
  local err = self:control "begin"
  if err then return err, not connection:is_open() end
  local returned = pack(xpcall(body, errors.capture, self))
  self:close()
  if not returned.ok then return self:roll_back(returned[1]) end
  -- The server answers COMMIT of an aborted transaction with a rollback, and no error.
  if not self:is_sound() then return self:roll_back(self:cause_of_loss()) end
  err = self:control "commit"
  if err then return err, faults.is_among(err, query.CONFLICTS) end
  return false, returned
end

return Transaction
