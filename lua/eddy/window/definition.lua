-- What a window or a join does, as one evaluation of the app declared it: how two are compared, and how one is stored.
local Fingerprinter = require "eddy.base.fingerprint"
local compare = require "eddy.value.compare"
local message = require "eddy.value.message"

---One thing that is read from each event. host/window/core_ffi.h gives their order.
---@class eddy.WindowColumn
---@field name string the option's, or the one in `compute`
---@field role "test"|"key"|"value"
---@field source? any a pattern for a test, else a path, a list of paths or a function; default: true, or the event
---@field aggregate? string
---@field parameter? number
---@field initial? any of a fold, whose function is its `source`
---@field is_code? boolean as it is stored: its source is left out, since it holds a function

---@class eddy.WindowDefinition
---@field shape "whole"|"tumbling"|"session"|"hopping"|"sliding"|"join"
---@field size? number
---@field step? number
---@field zone? string if its windows follow that zone's days
---@field earlier? number with the next two, a join's
---@field later? number
---@field kind? "inner"|"left"|"full"
---@field any_key? true
---@field columns eddy.WindowColumn[]
---@field folds eddy.WindowColumn[]
---@field when? eddy.Pattern
---@field run? function
---@field time_limit? number|false
---@field needed_fields? eddy.NeededFields
---@field state_fingerprint? string of what decides its state
---@field result_fingerprint? string of `when` and `run`
---@field lost? string[] of a revived one: the aggregates whose code is gone, which its rows leave out

local definitions = {}

---@param definition eddy.WindowDefinition
---@param columns eddy.WindowColumn[]
---@param folds eddy.WindowColumn[]
---@return eddy.WindowDefinition # only what decides the state, with those columns and folds
local function state_part(definition, columns, folds)
  local part = { columns = columns, folds = folds }
  for _, name in ipairs { "shape", "size", "step", "zone", "earlier", "later", "kind", "any_key" } do
    part[name] = definition[name]
  end
  return part
end

---@param definition eddy.WindowDefinition
function definitions.take_fingerprints(definition)
  definition.state_fingerprint = Fingerprinter.new():of(state_part(definition, definition.columns, definition.folds))
  definition.result_fingerprint = Fingerprinter.new():of { when = definition.when, run = definition.run }
end

---Whether the windows that were opened under `former` can simply go on under `fresh`.
---@param fresh eddy.WindowDefinition
---@param former eddy.WindowDefinition
---@return boolean
function definitions.continues(fresh, former)
  -- Each event has a sliding window of its own, so none is left to finish with the former `when` and `run`.
  return fresh.state_fingerprint == former.state_fingerprint
    and (fresh.shape == "sliding" or fresh.result_fingerprint == former.result_fingerprint)
end

---@param columns eddy.WindowColumn[]
---@param change fun(copy: eddy.WindowColumn)
---@return eddy.WindowColumn[]
local function changed_copies(columns, change)
  local copies = {}
  for number, column in ipairs(columns) do
    copies[number] = {}
    for name, value in pairs(column) do
      copies[number][name] = value
    end
    change(copies[number])
  end
  return copies
end

---@param column eddy.WindowColumn
local function leave_out_code(column)
  local has_code = not pcall(message.to_string, column.source) or getmetatable(column.source) and column.role ~= "test"
  if type(column.source) == "string" or not has_code then return end
  column.source, column.is_code = nil, true
end

---@param definition eddy.WindowDefinition
---@return table description a message, with all that is needed to read its stored state
function definitions.describe(definition)
  local columns, folds = definition.columns, definition.folds
  return state_part(definition, changed_copies(columns, leave_out_code), changed_copies(folds, leave_out_code))
end

---@param description table
---@param definition eddy.WindowDefinition
---@return boolean
function definitions.fits(description, definition) return compare.is_same(description, definitions.describe(definition)) end

---@param column eddy.WindowColumn
---@return string # of what it computes, whatever it is called
local function fingerprint_of(column) return Fingerprinter.new():of { column.aggregate, column.source } end

---@param definition eddy.WindowDefinition
---@return table<string, string> # by the names of its aggregates, so that one can be found under another name
function definitions.fingerprint_aggregates(definition)
  local fingerprints = {}
  for _, columns in ipairs { definition.columns, definition.folds } do
    for _, column in ipairs(columns) do
      if column.aggregate then fingerprints[column.name] = fingerprint_of(column) end
    end
  end
  return fingerprints
end

local function give_nothing() end

local function keep_total(total) return total end

---A definition from an earlier run. Its code is gone, so the present code of the same name stands in for that, or
---else the same code under another name.
---@param description table
---@param fingerprints table<string, string> its aggregates'
---@param present eddy.WindowDefinition
---@return eddy.WindowDefinition
function definitions.revive(description, fingerprints, present)
  local lost = {}
  local function finding_code(candidates, otherwise)
    return function(column)
      if not column.is_code then return end
      column.source = otherwise
      for _, other in ipairs(candidates) do
        local is_alike = other.name == column.name and other.role == column.role and other.aggregate == column.aggregate
        -- A key that has gone would change what rows hold.
        if is_alike and (other.source or other.role == "test") then
          column.source = other.source
          return
        end
        if column.aggregate and fingerprint_of(other) == fingerprints[column.name] then column.source = other.source end
      end
      if column.aggregate and column.source == otherwise then lost[#lost + 1] = column.name end
    end
  end
  local columns = changed_copies(description.columns, finding_code(present.columns, give_nothing))
  local revived =
    state_part(description, columns, changed_copies(description.folds, finding_code(present.folds, keep_total)))
  revived.when, revived.run, revived.time_limit = present.when, present.run, present.time_limit
  revived.lost = lost[1] and lost or nil
  return revived
end

return definitions
