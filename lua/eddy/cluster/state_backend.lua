-- State in JetStream, as `eddy.store.state` asks for it. Any cell reaches a partition's log by mail.
local Deque = require "eddy.base.deque"
local StateLog = require "eddy.cluster.state_log"
local cell = require "eddy.runtime.cell"
local future = require "eddy.runtime.future"
local mail = require "eddy.runtime.mail"
local scheduler = require "eddy.runtime.scheduler"

---@param number integer
---@param writer? string that of the log which the caller opened
---@return eddy.StateLog?
local function log_of(number, writer)
  local log = StateLog.claimed[number]
  return log and (not writer or log.writer == writer) and log or nil
end

---@class eddy.ClusterPartition: eddy.StatePartition
---@field package space string
---@field package number integer
---@field package writer string
---@field package changes string.buffer
---@field package callbacks eddy.CommitCallback[] of the changes that have not been sent
---@field package sent eddy.Deque such lists, for those that have
---@field package failure eddy.Error|false
---@field package is_due boolean
local Partition = {}
Partition.__index = Partition

local awaited, in_flight = require("eddy.base.slots").new(), require("eddy.runtime.keepalive").new "work"

local confirm = mail.route("eddy.cluster.state_backend#confirm", function(_, ticket, err)
  local self = awaited:remove(ticket)
  self.failure = self.failure or err or false
  in_flight:add(-1)
  for _, callback in ipairs(self.sent:pop()) do
    callback(self.failure or nil)
  end
end)

local send_changes = mail.route("eddy.cluster.state_backend", function(from, ticket, number, writer, changes)
  local log = log_of(number, writer)
  if not log then return confirm(from, ticket, StateLog.refusal(number)) end
  log:add(changes, function(err) confirm(from, ticket, err) end)
end)

local ask_writer = mail.procedure(
  "eddy.cluster.state_backend#open",
  "opening a partition",
  function(number) return (log_of(number) or error(StateLog.refusal(number))).writer end
)

local ask_values = mail.procedure(
  "eddy.cluster.state_backend#list",
  "reading state",
  function(number, writer, space, first, last)
    return (log_of(number, writer) or error(StateLog.refusal(number))):list(space, first, last)
  end
)

---@type eddy.ClusterPartition[]
local due = {}

---All of a cell's changes to a partition go in one piece of mail, whatever their space, and so in one commit.
local function send_due()
  local home, changes = scheduler.service_cell(), {}
  for _, self in ipairs(due) do
    changes[self.writer] = (changes[self.writer] or "") .. self.changes:get()
  end
  for _, self in ipairs(due) do
    self.sent:push(self.callbacks)
    self.callbacks, self.is_due = {}, false
    in_flight:add(1)
    send_changes(home, awaited:add(self), self.number, self.writer, changes[self.writer])
    changes[self.writer] = ""
  end
  due = {}
end

cell.on_turn_end(function()
  if #due == 0 then return end
  send_due()
  mail.flush()
end)

---@private
function Partition:send_soon()
  if not self.is_due then due[#due + 1] = self end
  self.is_due = true
end

function Partition:list(first, last)
  if self.is_due then send_due() end
  return ask_values(scheduler.service_cell(), self.number, self.writer, self.space, first, last)
end

function Partition:get(key) return self:list(key, key)[key] end

function Partition:put(key, value)
  if self.failure then return end
  self.changes:encode(self.space):encode(key):encode(value or false)
  self:send_soon()
end

function Partition:when_committed(callback)
  self.callbacks[#self.callbacks + 1] = callback
  self:send_soon()
end

function Partition:close()
  local committed = future.pending()
  self:when_committed(function() future.succeed(committed) end)
  committed:await()
end

---@type eddy.StateBackend
return {
  open = function(space, number)
    return setmetatable({
      writer = ask_writer(scheduler.service_cell(), number),
      space = space,
      number = number,
      changes = require("string.buffer").new(),
      callbacks = {},
      sent = Deque.new(),
      failure = false,
      is_due = false,
    }, Partition)
  end,
  survey = function(question, inspect) require "eddy.cluster.survey"(question, inspect) end,
  manage = function(holder) require("eddy.cluster.assignment").manage(holder) end,
}
