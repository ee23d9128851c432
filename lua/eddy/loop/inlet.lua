-- A loop's tie to its sources. When a reload gives it a new tree of them, each that is named as before stays open, or
-- stays ended.
local Fingerprinter = require "eddy.base.fingerprint"
local Merge = require "eddy.stream.merge"
local cell = require "eddy.runtime.cell"
local contract = require "eddy.stream.contract"
local errors = require "eddy.base.errors"
local lifecycle = require "eddy.runtime.lifecycle"
local C = require("eddy.base.host").bind()

local progress = C.app_progress(cell.app)

---An open source that is not made of others.
---@class eddy.OpenSource
---@field identity string
---@field source eddy.LoopSource
---@field intake eddy.Intake
---@field reader eddy.Reader
---@field inputs eddy.Merge
---@field stand_in? table
---@field is_closed? boolean
---@field defaults? table those of its first input that has any

---@class eddy.Inlet
---@field merge eddy.Merge|false what the loop polls; false before it is opened and once it is closed
---@field is_lost boolean a source has failed, so its end is not the end of the input
---@field changes integer rises whenever its list of inputs may have
---@field private loop eddy.Loop
---@field private leaves eddy.OpenSource[]
---@field private time_merge eddy.TimeMerge|false once the loop has an operator
local Inlet = {}
Inlet.__index = Inlet

local ENDED = Merge.new "priority"
ENDED:finish()

---The fingerprint of each source's recipe.
---@type table<eddy.LoopSource, string>
local identities = setmetatable({}, { __mode = "k" })

---@type table<eddy.OpenSource, boolean>
local all_leaves = {}
---Standard input, while a reload has left it without a loop. It has been read ahead, and cannot be opened again.
---@type eddy.OpenSource[]
local parked = {}

---@param loop eddy.Loop
---@return eddy.Inlet
function Inlet.new(loop)
  return setmetatable(
    { loop = loop, merge = false, is_lost = false, changes = 0, leaves = {}, time_merge = false },
    Inlet
  )
end

---Call it once the app is declared, as the events of a list can still change until then.
---@param source eddy.LoopSource
function Inlet.identify(source)
  for _, leaf in ipairs(contract.leaves(source)) do
    identities[leaf] = identities[leaf] or Fingerprinter.new():of(leaf.recipe)
  end
end

local function note_progress()
  local read, in_all = 0, 0
  for leaf in pairs(all_leaves) do
    local own_read, own_in_all = 0, nil
    if leaf.reader.progress then
      own_read, own_in_all = leaf.reader:progress()
    end
    read, in_all = read + own_read, in_all + (own_in_all or math.huge)
  end
  progress.bytes_read, progress.bytes_in_all = read, in_all < math.huge and in_all or 0
end

if C.app_shows_progress() then cell.on_turn_end(note_progress) end

---@private
---@param err eddy.Error
---@param is_one_input? boolean
function Inlet:fail(err, is_one_input)
  if is_one_input then return lifecycle.fail(self.loop.what .. ": an input failed", err) end
  self.is_lost = true
  lifecycle.fail(self.loop.what .. ": the source failed", err)
end

---@param loop eddy.Loop
---@return false|"whole"|"in part"
local function kept_lists(loop)
  if loop.gatherer and loop.gatherer:awaits_members() then return "in part" end
  return require("eddy.loop.list_journal").is_needed(loop.plan) and "whole"
end

---@private
---@param intake table
---@return eddy.LoopIntake
function Inlet:describe_to(intake)
  local loop, options = self.loop, self.loop.plan.options
  intake.name, intake.options, intake.concurrency = options.reads_for or loop.name, options, loop:concurrency()
  -- A source must let out enough events for the lists that run, and for one more that is being filled.
  if options.batch then
    intake.concurrency = intake.concurrency + options.batch.size * ((options.concurrency or 1) + 1)
  end
  intake.needs_order, intake.selection = options.key ~= nil or loop.plan.operator ~= false, loop.plan.selection or nil
  intake.has_state = loop.plan:feeds_operator()
  intake.has_durable_state = loop.plan.operator and loop.plan.operator:is_durable()
  intake.count_waiting = function() return loop:count_waiting() end
  intake.kept_lists = options.batch and function() return kept_lists(loop) end
  intake.expect_more = function() loop:expect_pushes() end
  intake.wake, intake.fail = function() loop:wake() end, function(...) self:fail(...) end
  return intake
end

---@param leaves eddy.OpenSource[]
---@param source eddy.LoopSource
---@return eddy.OpenSource?
local function take_equal(leaves, source)
  for index, leaf in ipairs(leaves) do
    if leaf.identity == identities[source] then return table.remove(leaves, index) end
  end
end

---@param leaf eddy.OpenSource
local function close(leaf)
  if not leaf.is_closed and leaf.reader.close then leaf.reader:close() end
  leaf.is_closed = true
end

---@param leaf eddy.OpenSource one that a reload has taken from its loop
local function let_go(leaf)
  if leaf.source.name == "-" then
    parked[#parked + 1] = leaf
    if not leaf.is_closed then leaf.reader:pause() end
  else
    close(leaf)
    all_leaves[leaf] = nil
  end
end

---@private
---@param source eddy.LoopSource
---@param leaf? eddy.OpenSource the one that it had
---@return eddy.Merge
function Inlet:open_leaf(source, leaf)
  leaf = leaf or take_equal(parked, source)
  if leaf then
    self:describe_to(leaf.intake)
    if leaf.reader.update then leaf.reader:update(source) end
  else
    local intake = self:describe_to {}
    local opened = { identity = identities[source], source = source, intake = intake, reader = {} }
    opened.inputs = Merge.of_inputs(source, intake, function(added)
      self.changes, opened.defaults = self.changes + 1, opened.defaults or added and added.defaults
    end)
    leaf = opened
    function intake.reopen() return self:reopen(leaf) end
    local ok, reader = xpcall(source.open, errors.capture, source, intake)
    if not ok then
      self:fail(errors.capture(reader))
      return ENDED
    end
    leaf.reader = reader
  end
  self.leaves[#self.leaves + 1], all_leaves[leaf] = leaf, true
  return leaf.is_closed and ENDED or leaf.inputs
end

---@param from eddy.LoopSource
function Inlet:open(from)
  local sources, kept = contract.leaves(from), {}
  for index, source in ipairs(sources) do
    kept[index] = take_equal(self.leaves, source)
  end
  self:retire()
  local index = 0
  local function build(source)
    if not source.parts then
      index = index + 1
      return self:open_leaf(source, kept[index])
    end
    local merge = Merge.new(source.name == "merge" and "events" or "priority", source.is_chained)
    for _, part in ipairs(source.parts) do
      merge:add(build(part))
    end
    merge:finish()
    return merge
  end
  self.merge, self.is_lost = false, false
  self.merge = build(from)
end

---@private
---@param leaf eddy.OpenSource one that has ended, and has a new input all the same
---@return boolean is_open false if it is no longer the loop's
function Inlet:reopen(leaf)
  if not all_leaves[leaf] or lifecycle.reached.stop then return false end
  leaf.is_closed = false
  self:open(self.loop.plan.options.from)
  self.loop:on_source_reopened()
  return true
end

---Closes all sources but other loops, whose events in progress have yet to give their results.
function Inlet:close_unchained()
  local from = self.loop.plan.options.from
  if not (from.is_chained and self.merge) then return self:close() end
  for _, leaf in ipairs(self.leaves) do
    if not leaf.source.is_chained then close(leaf) end
  end
  self:open(from)
end

---@private
---@return eddy.PollStatus, eddy.Batch?, integer?
function Inlet:poll_once()
  local operator, pushed, plan = self.loop.operator, self.loop.pushed, self.loop.plan
  if not operator then return (self.merge or ENDED):poll(plan.tap and plan.tap.observe or plan.options.on_poll) end
  self.time_merge = self.time_merge or require("eddy.stream.time.merge").new(operator)
  if pushed then operator:note(pushed.input, contract.EMPTY) end
  if not self.merge then return contract.ENDED end
  return self.time_merge:poll(self.merge, self.leaves, self.changes)
end

---The next events of its sources. An operator's time stages choose the input, and hear how each has answered.
---@return eddy.PollStatus, eddy.Batch?, integer?
function Inlet:poll()
  local changes = self.changes
  local status, batch, count = self:poll_once()
  -- The stages must know of an input that the poll has added before they go on.
  if changes ~= self.changes and self.time_merge then return self:poll() end
  return status, batch, count
end

---@return eddy.Input[] # those that have not ended, and a stand-in for each source at rest that may yet add some
function Inlet:inputs()
  local found = {}
  for _, leaf in ipairs(self.leaves) do
    local parts = leaf.is_closed and {} or leaf.inputs.parts
    table.move(parts, 1, #parts, #found + 1, found)
    if not (leaf.is_closed or leaf.inputs.is_finished or leaf.source.live) then
      leaf.stand_in = leaf.stand_in or { name = "the rest of " .. leaf.source.name }
      found[#found + 1] = leaf.stand_in
    end
  end
  return found
end

---@return eddy.OpenSource? # the first that has a place of its own for failures, even if it has ended
function Inlet:first_with_poison()
  for _, leaf in ipairs(self.leaves) do
    if leaf.defaults and leaf.defaults.failed then return leaf end
  end
end

---@return boolean # whether each source has ended, or has nothing more though it never ends
function Inlet:has_given_all()
  for _, leaf in ipairs(self.leaves) do
    local has_ended = leaf.is_closed or leaf.inputs.is_finished and not leaf.inputs.parts[1]
    if not (has_ended or leaf.reader.has_given_all and leaf.reader:has_given_all()) then return false end
  end
  return true
end

function Inlet:resume()
  for _, leaf in ipairs(self.leaves) do
    if not leaf.is_closed and leaf.reader.resume then leaf.reader:resume() end
  end
end

function Inlet:pause()
  if self.time_merge then self.time_merge:pause() end
  for _, leaf in ipairs(self.leaves) do
    if not leaf.is_closed and leaf.reader.pause then leaf.reader:pause() end
  end
end

function Inlet:close()
  self.merge, self.changes = false, self.changes + 1
  for _, leaf in ipairs(self.leaves) do
    close(leaf)
  end
end

---A reload has removed its sources.
function Inlet:retire()
  for _, leaf in ipairs(self.leaves) do
    let_go(leaf)
  end
  self.merge, self.leaves, self.changes = false, {}, self.changes + 1
end

---Raises for a new source that a reload could not open.
---@param from eddy.LoopSource
function Inlet:probe(from)
  local leaves = { unpack(self.leaves) }
  for _, source in ipairs(contract.leaves(from)) do
    if not take_equal(leaves, source) and source.probe then source:probe() end
  end
end

lifecycle.on("close", function()
  for _, leaf in ipairs(parked) do
    close(leaf)
  end
end)

return Inlet
