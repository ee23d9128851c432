-- The journal of one engine (host/rule/journal.h), as rows of the store:
--
--   "rule/log/" an id "/" a number      a piece of the log
--
-- rule/durable/stored_versions.lua has the rows that say whose each log is.
local Codes = require "eddy.rule.durable.codes"
local calls = require "eddy.rule.durable.calls"
local cell = require "eddy.runtime.cell"
local codec = require "eddy.value.codec"
local count_step = require "eddy.rule.durable.history_limit"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local future = require "eddy.runtime.future"
local memory = require "eddy.runtime.memory"
local native = require "eddy.rule.native"
local stored = require "eddy.rule.durable.stored_versions"
local wait = require "eddy.runtime.wait"
local C = require("eddy.base.host").bind "rule/journal"

local INDEX, PIECE_KEY = stored.INDEX, "rule/log/%012d/%09d"
local MOST_PIECE_BYTES = 256 * 1024

---@class eddy.Journal
---@field codes eddy.Codes
---@field private engine eddy.Engine
---@field private handle ffi.cdata*
---@field private pieces table<number, integer> how many each stored log has, by id
---@field private uncut eddy.Future|false for those who wait for a commit
---@field private cut_off eddy.Future|false for those whom the last cut covers
local Journal = { has_given = calls.has_given, note_given = calls.note_given, count_step = count_step, calls = calls }
Journal.__index = Journal

---@param engine eddy.Engine one that has had no event yet
---@return eddy.Journal
function Journal.new(engine)
  local handle = C.journal_open(engine.handle)
  local self = { engine = engine, handle = handle, pieces = {}, uncut = false, cut_off = false }
  self.codes = Codes.new(engine, handle)
  return setmetatable(self, Journal)
end

---@private
---@return eddy.Future # succeeds once all that is in the journal now is committed
function Journal:next_commit()
  self.uncut = self.uncut or future.pending()
  local commit = self.uncut --[[@as eddy.Future]]
  self.engine.output:on_change()
  return commit
end

function Journal:await_commit() self:next_commit():await() end

---@param callback fun() must not wait
function Journal:when_committed(callback) future.watch(self:next_commit(), callback) end

---@param rows table<string, string|false> gains the pieces
---@param id number
---@param code { name: string, version?: eddy.Version }
---@param count integer of the log's pieces so far
---@param chunks any bytes
---@param size integer
---@return integer count
function Journal.add_pieces(rows, id, code, count, chunks, size)
  if count == 0 and size > 0 then rows[stored.index_key(id)] = stored.index_value(code) end
  for offset = 0, size - 1, MOST_PIECE_BYTES do
    count = count + 1
    rows[PIECE_KEY:format(id, count)] = ffi.string(chunks + offset, math.min(size - offset, MOST_PIECE_BYTES))
  end
  return count
end

---@return table<string, string|false> rows
function Journal:cut()
  local rows, change = {}, C.journal_next_change(self.handle)
  while change ~= nil do
    local id, code = change.log, self.codes.by_number[change.code]
    local count = self.pieces[id] or 0
    for piece = 1, change.replaces and count or 0 do
      rows[PIECE_KEY:format(id, piece)], rows[stored.index_key(id)], count = false, false, 0
    end
    count = Journal.add_pieces(rows, id, code, count, change.chunks, tonumber(change.size) --[[@as integer]])
    if count > 0 and code.logs == 0 and code.version then stored.add_sources(rows, code.version) end
    code.logs = code.logs + (count > 0 and 1 or 0) - (self.pieces[id] and 1 or 0)
    self.pieces[id], change = count > 0 and count or nil, C.journal_next_change(self.handle)
  end
  self.codes:forget_unused()
  self.cut_off, self.uncut = self.uncut, false
  return rows
end

---The last cut is committed.
function Journal:confirm()
  if self.cut_off then future.succeed(self.cut_off) end
  self.cut_off = false
end

---Waits. No new log will have one of these ids.
---@param state eddy.StatePartition
---@return table<number, string> # each stored log's row in the index, by id
function Journal.list_logs(state)
  local names = {}
  for key, name in pairs(state:list(INDEX, INDEX .. "\255")) do
    local id = tonumber(key:sub(#INDEX + 1)) --[[@as number]]
    names[id] = name
    C.journal_new_id(id)
  end
  return names
end

---Waits.
---@param state eddy.StatePartition
---@param id number
---@return string chunks
---@return integer count of its pieces
local function read_log(state, id)
  local values, pieces = state:list(PIECE_KEY:format(id, 0), PIECE_KEY:format(id, 999999999)), {}
  for _ in pairs(values) do
    pieces[#pieces + 1] = values[PIECE_KEY:format(id, #pieces + 1)] or errors.raise("invalid", "a log lacks a piece")
  end
  return table.concat(pieces), #pieces
end

---@private
---@return fun(number: integer, event: any): string # gives an event's packed key
function Journal:key_finder()
  return function(number, event)
    local rule = self.engine.rule_states[number].rule
    local key = rule.key_of(event)
    -- After a deploy that renames the key's field, an earlier starting event has only the former field.
    for _, code in pairs(key == nil and self.codes.by_number or {}) do
      if key == nil and code.key_of and code.name == rule.name then key = code.key_of(event) end
    end
    return codec.native.pack(key)
  end
end

---Reads one log at a time, so that a recovery needs little more memory than the instances do. Waits.
---@private
---@param state eddy.StatePartition
---@param number integer the rule's
---@param version? string its id
---@param ids number[] of that version's logs
function Journal:load(state, number, version, ids)
  local engine, find_key = self.engine, self:key_finder()
  local code = self.codes:find(number, version, function(id) return stored.read_sources(state, id) end)
  local is_present = code.script == engine.rule_states[number].rule.script
  if not is_present then engine:use_first_wait(number, code.first_wait) end
  for _, id in ipairs(ids) do
    local chunks, count = read_log(state, id)
    local is_own = native.load_log(engine.handle, number, code.number, id, chunks, find_key)
    if is_own == nil then errors.raise("invalid", "the stored instances are corrupt or cut short") end
    self.pieces[id], code.logs = is_own and count or nil, code.logs + (is_own and 1 or 0)
  end
  if not is_present then engine:refresh(engine.rule_states[number].rule) end
end

---@param state eddy.StatePartition
---@param wanted table<integer, true> the numbers of the rules whose logs are to be read
function Journal:restore(state, wanted)
  local engine, numbers, groups, find_key = self.engine, {}, {}, self:key_finder()
  for number in pairs(wanted) do
    numbers[engine.rule_states[number].rule.name] = number
  end
  for id, value in pairs(Journal.list_logs(state)) do
    groups[value] = groups[value] or {}
    table.insert(groups[value], id)
  end
  for value, ids in pairs(groups) do
    local name, version = stored.read_index_value(value)
    if numbers[name] then self:load(state, numbers[name], version, ids) end
  end
  native.sort_loaded(engine.handle)
  repeat
    local number, slot, event, source, id = native.recover(engine.handle, engine.first_waits, find_key)
    -- A replayed instance takes more room than it first did, and the limit may have been lowered.
    memory.note_recovery()
    if source then
      local rule = engine.rule_states[number].rule
      local err = select(2, rule.key_of(event)) or rule:key_error(event)
      engine.output:fail(slot and rule.subject, err, event, source, id)
    elseif slot then
      require("eddy.rule.workflow.ending").rerun(engine, slot)
    end
    if cell.turn_is_over() then wait.turn "a recovery" end
  until not number
end

---Gives the engine's one rule an instance that is on its present code, and has yet to be run.
---@param log string as the host's `copy_record` gives it
---@return integer? slot nil if its starting event has no key
function Journal:load_copy(log)
  local engine, find_key = self.engine, self:key_finder()
  native.load_log(engine.handle, 1, self.codes.present[1].number, 0, log, find_key)
  local _, slot, _, source = native.recover(engine.handle, engine.first_waits, find_key)
  return not source and slot or nil
end

return Journal
