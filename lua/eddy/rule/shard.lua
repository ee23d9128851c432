-- The far side of rules that are spread over cells: an engine that is fed by letters, and reports back.
local Deque = require "eddy.base.deque"
local Engine = require "eddy.rule.engine"
local declarations = require "eddy.runtime.declarations"
local encoder = require "eddy.json.encoder"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local fiber = require "eddy.runtime.fiber"
local lifecycle = require "eddy.runtime.lifecycle"
local mail = require "eddy.runtime.mail"
local message = require "eddy.value.message"
local native = require "eddy.rule.native"
local new_buffer = require("string.buffer").new
local wait = require "eddy.runtime.wait"

local MAIN = 0

---What has happened since the last one.
---@class eddy.ShardReport
---@field loads integer how many have been dealt with
---@field bytes integer their size
---@field count integer of results
---@field lines? string
---@field next_due? number

---@class eddy.Shard: eddy.RuleSink
---@field number integer its spread's
---@field engine eddy.Engine|false false if this cell lacks a rule
---@field watch_numbers table<integer, integer> for each of the spread's watches that is here, its number here
---@field inbox eddy.Deque of loads, and of functions to call between them
---@field is_driven boolean
---@field report eddy.ShardReport|false one that will be sent before the turn ends
---@field results string.buffer
local Shard = {}
Shard.__index = Shard

---@type table<integer, eddy.Shard>
local shards = {}

---The main cell sends no more while its destination is full, and that bounds what can come from here.
---@return boolean
function Shard:is_full() return false end

function Shard:after_action() end

---@param self eddy.Shard
local function send_report(self)
  local report = self.report --[[@as eddy.ShardReport]]
  report.lines, self.report = self.results:get(), false
  report.next_due = self.engine and select(2, native.status(self.engine.handle)) or math.huge
  mail.post(MAIN, "eddy.rule.shard_router", mail.draft():encode(self.number):encode(report))
end

---@return eddy.ShardReport
function Shard:next_report()
  if not self.report then fiber.spawn(send_report, self) end
  self.report = self.report or { loads = 0, bytes = 0, count = 0 }
  return self.report --[[@as eddy.ShardReport]]
end

function Shard:on_caught_up()
  self.room:notify()
  self:next_report()
end

---@param value any
function Shard:write(value)
  encoder.put_line(self.results, value)
  local report = self:next_report()
  report.count = report.count + 1
end

---@param rule string|false
---@param err eddy.Error
---@param event any
---@param source integer
---@param id any
function Shard:fail(rule, err, event, source, id)
  local letter = mail.draft():encode(self.number)
  local failure = { rule = rule, err = mail.portable(err), event = event, source = source, id = id }
  if not pcall(message.pack, letter, failure) then
    failure.event = require "eddy.base.inspect"(event)
    message.pack(letter, failure)
  end
  mail.post(MAIN, "eddy.rule.shard_router#failure", letter)
end

---@param engine eddy.Engine
---@param load string.buffer
local function take_load(engine, load)
  while #load > 0 do
    local time, source = load:decode(), load:decode()
    if source then
      native.feed(engine.handle, source, load:decode(), load:decode(), time)
    else
      native.advance(engine.handle, time)
    end
    if not engine:run() then return end
  end
end

---@param self eddy.Shard
local function drive(self)
  local load = new_buffer()
  while self.inbox.count > 0 do
    local text = self.inbox:pop()
    if type(text) == "function" then
      text(self.engine)
    else
      if self.engine then take_load(self.engine, load:set(text)) end
      local report = self:next_report()
      report.loads, report.bytes = report.loads + 1, report.bytes + #text
    end
    pcall(wait.turn, "a rule")
  end
  self.is_driven = false
end

---@param number integer
---@param described { name: string, census: ffi.cdata*, is_retired: boolean, is_durable: boolean }[]
---@return eddy.Shard
local function open(number, described)
  local self = setmetatable({
    number = number,
    engine = false,
    watch_numbers = {},
    sources = {},
    inbox = Deque.new(),
    is_driven = false,
    report = false,
    results = new_buffer(),
    room = wait.signal(),
  }, Shard)
  local watches = {}
  for place, given in ipairs(described) do
    local rule = declarations.find("rule", given.name)
    if not rule and not given.is_retired then
      local text = ('a cell has not declared the rule "%s"'):format(given.name)
      lifecycle.abort("a rule cannot be spread", errors.bare("invalid", text))
    elseif not given.is_retired then
      watches[#watches + 1] = { rule = rule, sink = self, census = ffi.cast("int32_t *", given.census) }
      self.watch_numbers[place], watches[#watches].is_durable = #watches, given.is_durable
    end
  end
  self.engine = #watches > 0 and Engine.new(watches, self)
  if self.engine and watches[1].is_durable then
    require("eddy.rule.durable.journal").attach(self.engine, function() self:next_report() end)
  end
  return self
end

mail.read("eddy.rule.shard#watches", function(letter)
  local number, described =
    letter:decode(), --[[@as integer]]
    letter:decode() --[[@as table]]
  shards[number] = shards[number] or open(number, described)
  -- The events from before a reload may still start instances.
  Shard.enqueue(number, function(engine)
    if not engine then return end
    for place, here in pairs(shards[number].watch_numbers) do
      engine.watches[here].is_retired = described[place].is_retired
    end
    engine:refresh()
  end)
end)

mail.read("eddy.rule.shard#close", function(letter)
  local number = letter:decode() --[[@as integer]]
  Shard.enqueue(number, function()
    -- Its last report goes first.
    pcall(wait.turn, "a rule")
    shards[number] = nil
    mail.post(MAIN, "eddy.rule.shard_router#closed", mail.draft():encode(number))
  end)
end)

---@param number integer its spread's
---@param work string|fun(engine: eddy.Engine|false) a function may wait, and must not raise
function Shard.enqueue(number, work)
  local self = shards[number]
  self.inbox:push(work)
  if not self.is_driven then fiber.spawn(drive, self) end
  self.is_driven = true
end

mail.read("eddy.rule.shard", function(letter)
  local self = shards[letter:decode()]
  for _ = 1, letter:decode() do
    self.sources[#self.sources + 1] = letter:decode() --[[@as eddy.EventSource]]
  end
  Shard.enqueue(self.number, letter:get(letter:decode() --[[@as integer]]))
end)

return Shard
