-- `eddy.postgres`: a database that handlers query. Each cell has a pool of its own.
local C = require "eddy.connectors.postgres.native"
local Deadline = require "eddy.connectors.postgres.deadline"
local Pool = require "eddy.connectors.postgres.pool"
local Transaction = require "eddy.connectors.postgres.transaction"
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local options = require "eddy.base.options"
local query = require "eddy.connectors.postgres.query"
local retry = require "eddy.runtime.retry"
local server = require "eddy.connectors.postgres.server"
local wait = require "eddy.runtime.wait"

local DEFAULT_POOL, MOST_POOL, DEFAULT_TIMEOUT_MS = 8, 1024, 30000
---For work that the server has rolled back.
local REPEATS = { attempts = 10, backoff = 5 }

-- The URL is checked apart, since an option's check would show a wrong one, with its password.
local SCHEMA = { url = options.any, pool = options.count_up_to(MOST_POOL), timeout = options.interval }

---@class eddy.PostgresSettings
---@field url string
---@field size integer
---@field timeout_ms? number

---They are kept apart from the object, so that printing or inspecting that shows no password.
---@type table<eddy.Postgres, eddy.PostgresSettings>
local settings_of = setmetatable({}, { __mode = "k" })

---@class eddy.Postgres: eddy.Declaration
---@field name string
---@field private what string
---@field private pool eddy.PostgresPool
---@field private timeout_ms number|false as the user gave it
local Database = {}
Database.__index = Database

---@private
---@param what string
---@return eddy.PostgresDeadline
function Database:deadline(what) return Deadline.new(what, self.timeout_ms or DEFAULT_TIMEOUT_MS, not self.timeout_ms) end

---One try on a connection of the pool's.
---@param pool eddy.PostgresPool
---@param deadline eddy.PostgresDeadline
---@param try function gives false and a result, or an error and whether to try again
---@param ... any for `try`, after the connection
---@return any err
---@return any outcome
local function borrow(pool, deadline, try, ...)
  fiber.prepare(deadline.what)
  local connection = pool:acquire(deadline)
  local ok, err, outcome = pcall(try, connection, ...)
  pool:release(connection)
  if not ok then error(err, 0) end
  return err, outcome
end

---@param what string
---@param first_err any
---@param may_repeat boolean
---@param again fun(): any, any
---@return any result
local function repeat_or_raise(what, first_err, may_repeat, again)
  local err, result = retry.loop(function(attempt)
    if attempt == 1 then return first_err, may_repeat end
    return again()
  end, function(_, failures, is_repeatable)
    if not (is_repeatable and retry.has_attempts_left(REPEATS, failures)) then return false end
    wait.sleep(retry.pause_ms(REPEATS, failures), what)
  end)
  if err then error(err, 0) end
  return result
end

---@param connection eddy.PostgresConnection
---@param deadline eddy.PostgresDeadline
---@param read function `query.rows` or `query.affected`
---@param sql string
---@param given eddy.PostgresArguments
---@return eddy.Error|false err
---@return any outcome
local function try_query(connection, deadline, read, sql, given)
  local err, may_repeat = query.send(connection, deadline, sql, given)
  if err then return err, may_repeat end
  if connection.reply.transaction ~= C.POSTGRES_NO_TRANSACTION then
    errors.raise(
      "invalid",
      "%s: the query left a transaction open, which was rolled back; use db:transaction",
      deadline.what
    )
  end
  return false, read(connection)
end

---A function of its own, since making a closure would keep the usual path from being compiled.
---@param pool eddy.PostgresPool
---@param deadline eddy.PostgresDeadline
---@param err eddy.Error
---@param may_repeat boolean
---@param read function
---@param sql string
---@param given eddy.PostgresArguments
---@return any
local function repeat_query(pool, deadline, err, may_repeat, read, sql, given)
  return repeat_or_raise(
    deadline.what,
    err,
    may_repeat,
    function() return borrow(pool, deadline, try_query, deadline, read, sql, given) end
  )
end

---@private
---@param what string
---@param read function
---@param sql string
---@param given eddy.PostgresArguments
---@return any
function Database:run(what, read, sql, given)
  if options.name(sql) == nil then options.argument(what .. ": the query", options.name, sql) end
  local deadline = self:deadline(what)
  local err, outcome = borrow(self.pool, deadline, try_query, deadline, read, sql, given)
  if err then return repeat_query(self.pool, deadline, err, outcome, read, sql, given) end
  return outcome
end

---@param sql string with $1, $2 and so on for the values
---@param ... any
---@return table[] rows
function Database:query(sql, ...)
  errors.require_colon(self, Database, "db:query")
  return self:run("db:query", query.rows, sql, { n = select("#", ...), ... })
end

---@param sql string
---@param ... any
---@return integer count of the rows that it has changed
function Database:execute(sql, ...)
  errors.require_colon(self, Database, "db:execute")
  return self:run("db:execute", query.affected, sql, { n = select("#", ...), ... })
end

---Commits when the function returns, and rolls back if it raises. After a conflict, or a connection that was lost
---before the commit, the function runs again.
---@param body fun(tx: eddy.PostgresTransaction): ...
---@return any ... what the function returns
function Database:transaction(body)
  local what = "db:transaction"
  errors.require_colon(self, Database, what)
  options.argument(what .. ": the argument", options.callable, body)
  local function try()
    return borrow(self.pool, self:deadline(what), Transaction.try, self.timeout_ms or DEFAULT_TIMEOUT_MS, body)
  end
  local err, returned = try()
  if err then returned = repeat_or_raise(what, err, returned, try) end
  return unpack(returned, 1, returned.n)
end

---A finite source of the query's rows. It runs the query each time that it is opened.
---@param sql string
---@param ... any
---@return eddy.Source
function Database:rows(sql, ...)
  errors.require_colon(self, Database, "db:rows")
  options.argument("db:rows: the query", options.name, sql)
  local given = require("eddy.value.message").copy { n = select("#", ...), ... }
  return require("eddy.connectors.postgres.source").new(
    self.name,
    self.what,
    sql,
    given,
    function() return settings_of[self] end
  )
end

---@param fresh eddy.Postgres
function Database:update(fresh)
  local old, new = settings_of[self], settings_of[fresh]
  settings_of[self], self.timeout_ms = new, fresh.timeout_ms
  if old.url == new.url and old.size == new.size then return end
  self.pool:close()
  self.pool = fresh.pool
end

function Database:retire() self.pool:close() end

require("eddy.runtime.recorded").wrap(Database, "db:", { "query", "execute", "transaction" }, {
  target = function(self, sql)
    if getmetatable(self) ~= Database then return nil end
    return self.name .. (type(sql) == "string" and " " .. sql or "")
  end,
  ignores_receiver = true,
})

---`eddy.postgres`
---@param name string
---@param given? { url?: string, pool?: integer, timeout?: eddy.Duration }
---@return eddy.Postgres
local function declare(name, given)
  if type(name) == "string" and name:find "[:=]" or type(given) == "string" then
    errors.raise("invalid", 'eddy.postgres takes a name and then options, as in eddy.postgres("main", { url = url })')
  end
  local what = declarations.claim("postgres", name)
  local checked = options.check(what, given, SCHEMA)
  if checked.url and not options.name(checked.url) then
    errors.raise("invalid", "%s: url must be a string that is not empty", what)
  end
  local settings =
    { url = server.url(what, checked.url), size = checked.pool or DEFAULT_POOL, timeout_ms = checked.timeout }
  local self = setmetatable({
    name = name,
    what = what,
    pool = Pool.new(what, settings.url, settings.size),
    timeout_ms = checked.timeout or false,
  }, Database)
  settings_of[self] = settings
  return declarations.add("postgres", name, self)
end

return { declare = declare }
