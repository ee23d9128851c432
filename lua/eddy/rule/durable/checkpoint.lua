-- The durable side of a loop's rules. It makes one *checkpoint* at a time, of all that has happened since the last:
--
--   cut, between two events ──> results and failures are synced ──> commit ──> acknowledgements, and calls return
--
-- So whatever a crash interrupts, the store shows one moment of the input, none of whose results is lost.
local Keeper = require "eddy.rule.durable.rule_store"
local cell = require "eddy.runtime.cell"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local future = require "eddy.runtime.future"
local lifecycle = require "eddy.runtime.lifecycle"
local store = require "eddy.store.state"
local wait = require "eddy.runtime.wait"

local WHAT = "a checkpoint"
-- Keys and events that wait for call-outs. A durable engine cannot block, as those calls wait for checkpoints.
local MOST_HELD = 65536
-- Where no source says which partition an event is of, instances of one age share one. They tend to end together, which
-- leaves little to copy when its log is replaced, and a commit touches few logs.
local EVENTS_PER_TURN = 4096

---@class eddy.Vault
---@field station eddy.RuleStation
---@field has_output boolean results or failures have been written since the last checkpoint
---@field package keepers table<string, eddy.Keeper> by space
---@field package is_closing boolean every acknowledgement is safe
---@field package has_deferred boolean an event that its rules have taken has gone back to its source
---@field private is_drained boolean and so are those of earlier runs
---@field private is_dirty boolean
---@field private is_running boolean a fiber is making checkpoints
---@field private is_locked boolean see `between_checkpoints`
---@field private unlocked eddy.Signal
---@field private failure eddy.Error|false once set, nothing more is stored
---@field private acks any[] an usher, a method, a ticket and an error, and so on
---@field private covered any[] those that the checkpoint in progress will pass on
---@field private ack_count integer
---@field private taken integer events
local Vault = {}
Vault.__index = Vault

---@type eddy.Vault[]
local vaults = {}

---@param station eddy.RuleStation
---@return eddy.Vault
function Vault.new(station)
  vaults[#vaults + 1] = setmetatable({
    station = station,
    keepers = {},
    has_output = false,
    is_closing = false,
    has_deferred = false,
    is_drained = false,
    is_dirty = false,
    is_running = false,
    is_locked = false,
    unlocked = wait.signal(),
    failure = false,
    acks = {},
    covered = {},
    ack_count = 0,
    taken = 0,
  }, Vault)
  return vaults[#vaults]
end

---@private
---@param subject string
---@param err eddy.Error
function Vault:give_up(subject, err)
  if not self.failure then lifecycle.abort(subject, err) end
  self.failure = self.failure or err
end

---@param ok boolean
---@param value any
---@return any
local function rethrow(ok, value)
  if not ok then error(value, 0) end
  return value
end

---Runs `act` as the fiber that drives the station, ahead of the loop's next event.
---@param act function
---@param ... any
---@return any
function Vault:drive(act, ...)
  local station = self.station
  station:pause()
  local ok, value = station:await_free(WHAT)
  if ok then
    station.is_driven = true
    ok, value = xpcall(act, errors.capture, ...)
    station.is_driven = false
  end
  station:resume()
  return rethrow(ok, value)
end

---Runs `act` while no checkpoint is in progress but those that it makes.
---@param act function
---@return any
function Vault:between_checkpoints(act)
  while self.is_locked do
    self.unlocked:wait(WHAT)
  end
  self.is_locked = true
  local ok, value = xpcall(act, errors.capture, self)
  self.is_locked = false
  self.unlocked:notify()
  return rethrow(ok, value)
end

---@private
---@param keeper eddy.Keeper
function Vault:launch(keeper)
  local partition = self.station.partition
  if partition then
    local ok, err = xpcall(keeper.take_up, errors.capture, keeper, { partition.number })
    -- After a refusal the station is closed.
    if not ok and not store.is_refusal(errors.capture(err)) then error(err) end
    return
  end
  -- A loop that a reload has removed and another has brought back.
  for _, other in ipairs(vaults) do
    local earlier = other ~= self and other.keepers[keeper.space]
    if earlier then
      earlier:drop(store.all_partitions())
      other.keepers[keeper.space] = nil
    end
  end
  store.manage(keeper)
end

---Keeps the timeline's one rule. The station takes no event until its stored instances are back.
---@param timeline eddy.Timeline a new one
function Vault:keep(timeline)
  local space = ("%s of %s"):format(timeline.watches[1].rule.what, self.station.loop.what)
  if self.keepers[space] then return self.keepers[space]:add(timeline) end
  local keeper = Keeper.new(self, space)
  keeper:add(timeline)
  self.keepers[space], cell.load.work = keeper, cell.load.work + 1
  self.station:pause()
  -- A message that was taken meanwhile would spend an attempt on each crash. Other partitions must go on, though.
  local release = not self.station.partition and self.station.loop:hold_intake()
  fiber.spawn(function()
    local ok, err = xpcall(self.launch, errors.capture, self, keeper)
    cell.load.work = cell.load.work - 1
    if not ok then return self:give_up(space .. ": its state cannot be recovered", errors.capture(err)) end
    self.station:resume()
    if release then release() end
  end)
end

---The slice's events are about to be taken in.
---@param slice eddy.Slice
---@return integer part
function Vault:admit(slice)
  local part = slice.batch.input.partition or math.floor(self.taken / EVENTS_PER_TURN) % store.PARTITIONS
  self.taken, self.is_drained = self.taken + slice.count, false
  local function settle(_, batch, first, count, outcome, detail)
    if outcome == "deferred" then
      self.has_deferred = true
      for _, keeper in pairs(batch.mark and self.keepers or {}) do
        keeper.marks:suspect(batch.source, batch.mark(batch, first))
      end
    end
    if outcome == "deferred" or outcome == "released" then return batch:settle(first, count, outcome, detail) end
    self.acks[#self.acks + 1] =
      { part = part, batch = batch, first = first, count = count, outcome = outcome, detail = detail }
    self:touch()
  end
  if slice.batch.input.settles then slice:settle_through { settle = settle } end
  return part
end

---@param acks any[]
---@param refused table<integer, boolean>|true by partition, or all
local function pass_on(acks, refused)
  for _, ack in ipairs(acks) do
    ack.batch:settle(
      ack.first,
      ack.count,
      (refused == true or refused[ack.part]) and "released" or ack.outcome,
      ack.detail
    )
  end
end

---@param answer eddy.Future
---@param err? eddy.Error
local function settle(answer, err) future.succeed(answer, err) end

---@private
function Vault:sync_output()
  if not self.has_output then return end
  self.has_output = false
  local answer = future.pending()
  self.station.loop:when_synced(function(err) settle(answer, err) end)
  local err = answer:await()
  -- The sink has reported it, and the run is ending.
  if err then error(lifecycle.ending_error(err.kind, err.message)) end
end

---@private
---@return eddy.EventSource[] # one for each name
function Vault:sources()
  local sources, all = {}, self.station.sources
  for number = 1, #all, store.PARTITIONS do
    sources[#sources + 1] = all[number]
  end
  return sources
end

---@private
---@param cuts table<eddy.Keeper, eddy.KeeperCut>
---@return table<integer, boolean> refused the partitions that are another process's now
function Vault:commit(cuts)
  local answers, sources, refused = {}, self:sources(), {}
  for keeper, cut in pairs(cuts) do
    local written = keeper:put(cut, sources)
    if self.is_closing or self.is_drained then keeper.marks:remove_all(written, self.is_drained) end
    for part, log in pairs(keeper.logs) do
      local answer = written[log] and future.pending()
      if answer then log.partition:when_committed(function(err) settle(answer, err) end) end
      answers[#answers + 1] = answer and { keeper = keeper, part = part, answer = answer } or nil
    end
  end
  for _, each in ipairs(answers) do
    local err = each.answer:await()
    if err and not store.is_refusal(err) then error(err) end
    if err then each.keeper:forget { each.part } end
    refused[each.part] = refused[each.part] or err and true
  end
  return refused
end

---@private
---@return table<integer, boolean> refused
function Vault:store()
  local cuts, held = {}, 0
  self:drive(function()
    self.is_dirty, self.covered, self.acks, self.ack_count = false, self.acks, {}, 0
    for _, keeper in pairs(self.keepers) do
      cuts[keeper] = keeper:cut()
    end
  end)
  for keeper, cut in pairs(cuts) do
    keeper:complete(cut)
    held = held + keeper.held
  end
  self.station.is_crowded = held >= MOST_HELD
  self.station.room:notify()
  self:sync_output()
  local refused = self:commit(cuts)
  for keeper in pairs(cuts) do
    keeper:confirm()
  end
  return refused
end

---Only within `between_checkpoints`.
function Vault:checkpoint()
  local ok, refused = false, self.failure --[[@as any]]
  if not self.failure then
    ok, refused = xpcall(self.store, errors.capture, self)
  end
  local covered = self.covered
  self.covered = {}
  pass_on(covered, not ok or refused)
  if ok then return end
  self:give_up(self.station.loop.what .. ": the state of its rules cannot be stored", errors.capture(refused))
  local rest = self.acks
  self.is_dirty, self.acks, self.ack_count = false, {}, 0
  pass_on(rest, true)
end

---@private
function Vault:run()
  while self.is_dirty and pcall(self.between_checkpoints, self, self.checkpoint) do
  end
  self.is_running, cell.load.work = false, cell.load.work - 1
end

---Something has changed, and is to be in the next checkpoint.
function Vault:touch()
  self.is_dirty = true
  if self.is_running then return end
  self.is_running, cell.load.work = true, cell.load.work + 1
  fiber.spawn(self.run, self)
end

---For the station of one partition.
function Vault:close()
  for _, keeper in pairs(self.keepers) do
    keeper:drop { self.station.partition.number }
  end
  self.keepers = {}
  for place, other in ipairs(vaults) do
    if other == self then table.remove(vaults, place) end
  end
end

---The sources have ended, so none of them has an event to deliver again.
function Vault:on_input_end()
  self.is_drained = true
  self:touch()
end

lifecycle.on("stop", function()
  for _, vault in ipairs(lifecycle.reached.release and {} or vaults) do
    vault.is_closing = not vault.has_deferred
    vault:touch()
  end
end)

return Vault
