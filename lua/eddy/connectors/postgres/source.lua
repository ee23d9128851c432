-- `db:rows`: a query's rows as a finite source. They are read in pieces as the loop takes them, on a connection that is
-- not the pool's, so that the loop's scripts can use all of that.
local Batch = require "eddy.stream.batch"
local C = require "eddy.connectors.postgres.native"
local Connection = require "eddy.connectors.postgres.connection"
local Deadline = require "eddy.connectors.postgres.deadline"
local Outage = require "eddy.runtime.outage"
local cell = require "eddy.runtime.cell"
local contract = require "eddy.stream.contract"
local errors = require "eddy.base.errors"
local faults = require "eddy.connectors.postgres.faults"
local fiber = require "eddy.runtime.fiber"
local lifecycle = require "eddy.runtime.lifecycle"
local query = require "eddy.connectors.postgres.query"
local wait = require "eddy.runtime.wait"

local PIECE_BYTES = 256 * 1024

local openings = 0

---@class eddy.PostgresReader: eddy.Reader, eddy.Input
---@field private what string
---@field private sql string
---@field private given eddy.PostgresArguments
---@field private settings eddy.PostgresSettings
---@field private intake eddy.Intake
---@field private series string a query need not give its rows in the same order twice
---@field private outage eddy.Outage
---@field private connection eddy.PostgresConnection|false
---@field package fetcher eddy.Fiber|false false once it has ended
---@field private batch eddy.Batch|false
---@field private taken eddy.Signal
---@field private count integer of the rows so far
local Reader = {}
Reader.__index = Reader

---@private
---@return boolean
function Reader:has_untaken() return self.batch and self.batch.taken < self.batch.count end

function Reader:poll()
  local batch = self.batch
  if batch and self:has_untaken() then return contract.READY, batch, batch.count - batch.taken end
  if not self.fetcher then return contract.ENDED end
  self.taken:notify()
  return self.outage:is_on() and contract.STALLED or contract.LOADING
end

---@private
---@return eddy.PostgresDeadline
function Reader:deadline() return Deadline.new("db:rows", self.settings.timeout_ms) end

---@private
function Reader:send()
  local connection, deadline = Connection.open(self.what, self.settings.url), self:deadline()
  self.connection = connection
  -- Types are looked up first, since their rows must not come as lines.
  connection:prepare(deadline, self.sql)
  C.postgres_shape_replies(connection.handle, true, PIECE_BYTES)
  local err = query.send(connection, deadline, self.sql, self.given)
  if err then error(err) end
end

---Until the first rows have come, the query can be made again.
---@private
---@return string? cause
function Reader:try_sending()
  local ok, err = pcall(self.send, self)
  if ok then return nil end
  ---@cast err any
  if err.kind ~= "io" then error(err, 0) end
  if self.connection then self.connection:close() end
  return faults.cause(self.what, err)
end

---@private
---@param reply any
function Reader:offer(reply)
  local handle = C.batch_of_lines(reply.rows, reply.rows_size)
  for index = 0, handle.count - 1 do
    handle.events[index].line, handle.events[index].position = self.count + index + 1, self.count + index + 1
  end
  self.count, self.batch = self.count + handle.count, Batch.new(self, handle, { unit = "row", series = self.series })
  self.intake.wake()
end

---@private
function Reader:fetch()
  self.outage:retry(function() return self:try_sending() end, "drain")
  local connection = self.connection --[[@as eddy.PostgresConnection]]
  while true do
    while self:has_untaken() do
      self.taken:wait "db:rows"
    end
    if connection.reply.rows_size > 0 then self:offer(connection.reply) end
    if connection.reply.outcome ~= C.POSTGRES_PAUSED then return end
    connection:require(self:deadline(), C.postgres_resume)
  end
end

---@package
function Reader:run_fetcher()
  local ok, err = xpcall(self.fetch, errors.capture, self)
  ---@cast err eddy.Error
  local is_closed = fiber.current.cancelled
  self.fetcher = false
  if self.connection then self.connection:close() end
  if not (ok or is_closed or lifecycle.caused(err)) then self.intake.fail(err) end
  self.intake.wake()
end

function Reader:close()
  if self.fetcher then fiber.cancel(self.fetcher, errors.bare("cancelled", "the loop has stopped")) end
  if self.batch and self:has_untaken() then self.batch:abandon() end
end

---@param name string the database's
---@param what string
---@param sql string
---@param given eddy.PostgresArguments
---@param settings fun(): eddy.PostgresSettings gives the present ones, which a reload may change
---@return eddy.Source
local function new(name, what, sql, given, settings)
  -- The digest tells two queries of one loop apart.
  local digest = tonumber(require("eddy.base.hash").of_text(sql) % 2 ^ 32)
  local source = { name = ("postgres:%s/%08x"):format(name, digest), recipe = { "postgres", name, sql, given } }
  function source.open(_, intake)
    openings = openings + 1
    local self = setmetatable({
      name = source.name,
      what = what,
      sql = sql,
      given = given,
      settings = settings(),
      intake = intake,
      series = ("%.17g/%d"):format(cell.run, openings),
      outage = Outage.new(what),
      connection = false,
      batch = false,
      taken = wait.signal(),
      count = 0,
    }, Reader)
    self.fetcher = fiber.spawn_internal(self.run_fetcher, self)
    intake.add_input(self)
    intake.finish()
    return self
  end
  return contract.source(source)
end

return { new = new }
