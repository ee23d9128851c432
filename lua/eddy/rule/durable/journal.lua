-- The journal of one engine (host/rule/journal.h), as rows of the store:
--
--   "rule/logs/" an id                  the name of the rule whose log that is
--   "rule/log/" an id "/" a number      a piece of the log
local Replay = require "eddy.rule.durable.replay"
local calls = require "eddy.rule.durable.calls"
local cell = require "eddy.runtime.cell"
local codec = require "eddy.value.codec"
local count_step = require "eddy.rule.durable.history_limit"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local future = require "eddy.runtime.future"
local instance = require "eddy.rule.instance"
local native = require "eddy.rule.native"
local wait = require "eddy.runtime.wait"
local C = require("eddy.base.host").bind "rule/journal"

local INDEX, NAME_KEY, PIECE_KEY = "rule/logs/", "rule/logs/%012d", "rule/log/%012d/%09d"
local MOST_PIECE_BYTES = 256 * 1024

---@class eddy.Journal
---@field private engine eddy.Engine
---@field private handle ffi.cdata*
---@field private pieces table<number, integer> how many each stored log has, by id
---@field private uncut eddy.Future|false for those who wait for a commit
---@field private cut_off eddy.Future|false for those whom the last cut covers
local Journal = { has_given = calls.has_given, note_given = calls.note_given, count_step = count_step }
Journal.__index = Journal

---@param engine eddy.Engine one that has had no event yet
---@return eddy.Journal
function Journal.new(engine)
  local handle = C.journal_open(engine.handle)
  return setmetatable({ engine = engine, handle = handle, pieces = {}, uncut = false, cut_off = false }, Journal)
end

---Waits until all that is in the journal now is committed.
function Journal:await_commit()
  self.uncut = self.uncut or future.pending()
  self.engine.output:on_change()
  self.uncut:await()
end

---@param rows table<string, string|false> gains the pieces
---@param id number
---@param name string the rule's
---@param count integer of the log's pieces so far
---@param chunks any bytes
---@param size integer
---@return integer count
function Journal.add_pieces(rows, id, name, count, chunks, size)
  if count == 0 and size > 0 then rows[NAME_KEY:format(id)] = name end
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
    local id, name = change.log, self.engine.rule_states[change.rule].rule.name
    local count = self.pieces[id] or 0
    for piece = 1, change.replaces and count or 0 do
      rows[PIECE_KEY:format(id, piece)], rows[NAME_KEY:format(id)], count = false, false, 0
    end
    count = Journal.add_pieces(rows, id, name, count, change.chunks, tonumber(change.size) --[[@as integer]])
    self.pieces[id], change = count > 0 and count or nil, C.journal_next_change(self.handle)
  end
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
---@return table<number, string> # the rule's name for each stored log, by id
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

---Reads one log at a time, so that a recovery needs little more memory than the instances do.
---@param state eddy.StatePartition
---@param wanted table<integer, true> the numbers of the rules whose logs are to be read
function Journal:restore(state, wanted)
  local engine, numbers = self.engine, {}
  local function find_key(number, event) return codec.native.pack((engine.rule_states[number].rule.key_of(event))) end
  for number in pairs(wanted) do
    numbers[engine.rule_states[number].rule.name] = number
  end
  for id, name in pairs(Journal.list_logs(state)) do
    if numbers[name] then
      local chunks, count = read_log(state, id)
      local is_own = native.load_log(engine.handle, numbers[name], id, chunks, find_key)
      if is_own == nil then errors.raise("invalid", "the stored instances are corrupt or cut short") end
      self.pieces[id] = is_own and count or nil
    end
  end
  native.sort_loaded(engine.handle)
  repeat
    local number, slot, event, source, id, entries = native.recover(engine.handle, engine.first_waits, find_key)
    if entries then
      instance.recover(engine, slot, number, event, source, id, Replay.new(entries))
    elseif source then
      local rule = engine.rule_states[number].rule
      engine.output:fail(
        slot and rule.subject,
        select(2, rule.key_of(event)) or rule:key_error(event),
        event,
        source,
        id
      )
    end
    if cell.turn_is_over() then wait.turn "a recovery" end
  until not number
end

return Journal
