-- One cell's connections to a database. Callers take turns in the order in which they came. While any of them waits and
-- there is room, a fiber of the pool's makes connections, and goes on trying while the server is away.
local C = require "eddy.connectors.postgres.native"
local Connection = require "eddy.connectors.postgres.connection"
local Deque = require "eddy.base.deque"
local Outage = require "eddy.runtime.outage"
local clock = require "eddy.runtime.clock"
local errors = require "eddy.base.errors"
local faults = require "eddy.connectors.postgres.faults"
local fiber = require "eddy.runtime.fiber"

-- A connection that nobody has needed for this long is closed, which makes room on the server for other cells.
local IDLE_MS = 10000

---@class eddy.PostgresTurn
---@field waiter eddy.Fiber|false false once it has been served, or has left
---@field deadline eddy.PostgresDeadline
---@field connection eddy.PostgresConnection|false

---@class eddy.PostgresPool
---@field private what string
---@field private connect fun(): eddy.PostgresConnection
---@field private size integer
---@field private count integer connections, idle or in use
---@field private idle eddy.PostgresConnection[] the last to be used is the last here
---@field private unused integer how many of those have stayed idle since the last sweep
---@field private sweep_alarm eddy.Alarm|false
---@field private turns eddy.Deque
---@field private waiting integer
---@field private connector eddy.Fiber|false
---@field private cause string|false why the last try to connect failed
---@field private outage eddy.Outage
---@field private is_closed boolean
local Pool = {}
Pool.__index = Pool

---@param what string
---@param url string
---@param size integer
---@return eddy.PostgresPool
function Pool.new(what, url, size)
  return setmetatable({
    what = what,
    connect = function() return Connection.open(what, url) end,
    size = size,
    count = 0,
    idle = {},
    unused = 0,
    sweep_alarm = false,
    turns = Deque.new(),
    waiting = 0,
    connector = false,
    cause = false,
    outage = Outage.new(what, { longest_pause_ms = 500 }),
    is_closed = false,
  }, Pool)
end

---@private
---@return eddy.Fiber? waiter the first, whose turn is then over
---@return eddy.PostgresTurn? turn
function Pool:next_turn()
  local turn = self.turns:pop()
  if not turn then return nil, nil end
  local waiter = turn.waiter
  -- A loop would end the trace of every query.
  if not waiter then return self:next_turn() end
  turn.waiter, self.waiting = false, self.waiting - 1
  return waiter, turn
end

---@private
---@return string? cause
---@return eddy.PostgresConnection?
function Pool:try_connecting()
  if self.waiting == 0 then return nil, nil end
  local ok, outcome = pcall(self.connect)
  if not ok and outcome.kind ~= "io" then error(outcome) end ---@diagnostic disable-line: undefined-field
  self.cause = not ok and faults.cause(self.what, outcome --[[@as eddy.Error]])
  if ok then return nil, outcome end
  for _, turn in self.turns:each() do
    if turn.waiter then turn.deadline:note_outage(turn.waiter) end
  end
  return self.cause or nil, nil
end

---@private
function Pool:run_connector()
  local own = fiber.current
  local ok, outcome = pcall(self.outage.retry, self.outage, function() return self:try_connecting() end, "release")
  if self.connector == own then self.connector = false end
  if ok and outcome then
    self.count = self.count + 1
    self:release(outcome)
  elseif not ok and own and not own.cancelled then
    for waiter in self.next_turn, self do
      fiber.fail(waiter, outcome)
    end
  end
  self:grow()
end

---@private
function Pool:grow()
  if self.connector or self.waiting == 0 or self.count >= self.size then return end
  self.connector = fiber.spawn_internal(self.run_connector, self)
end

---@private
---@param connection eddy.PostgresConnection
function Pool:discard(connection)
  connection:close()
  self.count = self.count - 1
end

---@private
function Pool:sweep()
  for _ = 1, self.is_closed and #self.idle or self.unused do
    self:discard(table.remove(self.idle, 1))
  end
  self.unused = #self.idle
  self.sweep_alarm = self.unused > 0 and clock.alarm(IDLE_MS, self.sweep, self, true)
end

---@param connection eddy.PostgresConnection
function Pool:release(connection)
  if not connection:is_open() or connection.reply.transaction ~= C.POSTGRES_NO_TRANSACTION then
    self:discard(connection)
    return self:grow()
  end
  local waiter, turn = self:next_turn()
  if waiter and turn then
    turn.connection = connection
    return fiber.wake(waiter)
  end
  if self.is_closed then return self:discard(connection) end
  self.idle[#self.idle + 1] = connection
  self.sweep_alarm = self.sweep_alarm or clock.alarm(IDLE_MS, self.sweep, self, true)
end

---@private
---@param turn eddy.PostgresTurn
function Pool:leave(turn)
  if turn.connection then return self:release(turn.connection) end
  if turn.waiter then
    turn.waiter, self.waiting = false, self.waiting - 1
  end
  while self.turns.count > 0 and not self.turns:peek().waiter do
    self.turns:pop()
  end
  if self.waiting > 0 or not self.connector then return end
  fiber.cancel(self.connector, errors.bare("cancelled", "no connection is needed"))
  self.connector = false
end

---Each connection that it gives must be released.
---@param deadline eddy.PostgresDeadline
---@return eddy.PostgresConnection
function Pool:acquire(deadline)
  local idle = self.idle
  if #idle > 0 then
    local connection = idle[#idle]
    idle[#idle] = nil
    self.unused = math.min(self.unused, #idle)
    if connection:is_open() then return connection end
    self:discard(connection)
    return self:acquire(deadline)
  end
  local waiter = fiber.prepare(deadline.what)
  ---@type eddy.PostgresTurn
  local turn = { waiter = waiter, deadline = deadline, connection = false }
  self.turns:push(turn)
  self.waiting = self.waiting + 1
  if self.cause then deadline:note_outage(waiter) end
  self:grow()
  local err = deadline:suspend(waiter)
  local given = turn.connection
  if not err and given and given:is_open() then return given end
  self:leave(turn)
  if not err then return self:acquire(deadline) end
  if err.kind == "timeout" and not fiber.current.cancelled then
    local cause = self.count >= self.size and "all in the pool are in use" or self.cause
    err.message = err.message .. ", waiting for a connection" .. (cause and ": " .. cause or "")
    if self.cause then err.passing = "outage" end
  end
  error(err)
end

---Calls that are in progress finish, and no connection is kept after them.
function Pool:close()
  self.is_closed = true
  if self.sweep_alarm then clock.clear(self.sweep_alarm) end
  self:sweep()
end

return Pool
