-- What the host leaves to Lua of a wait: ids, `where`, `probe`, and whatever of a pattern is more than a plain test.
local errors = require "eddy.base.errors"
local member = require "eddy.rule.member"
local options = require "eddy.base.options"
local pattern = require "eddy.value.pattern"

local notes = {}

---One member's. Its list holds a field's name, or true for the whole event, then the expectation, and so on.
---@class eddy.Note
---@field leaf? eddy.Leaf

---By the member's number.
---@alias eddy.Notes table<integer, eddy.Note>

local NO_FIELDS = {}

---@param note eddy.Note
local function settle_expectations(note)
  local plain = 1
  for at = 1, #note, 2 do
    local name, expected = note[at], note[at + 1]
    member.refuse_in_field(name, expected)
    expected = pattern.snapshot(expected)
    note[at + 1] = expected
    -- Predicates go last, so that they see only events whose other fields fit.
    if not pattern.has_predicate(expected) then
      note[at], note[at + 1] = note[plain], note[plain + 1]
      note[plain], note[plain + 1], plain = name, expected, plain + 2
    end
  end
end

---Checks them, and frees them of the user's tables, which may change during the wait.
---@param all eddy.Notes
---@return table<string|number, integer> members by id
function notes.prepare(all)
  local members = {}
  for number, note in pairs(all) do
    local id = note.leaf and note.leaf.id
    if members[id] then errors.raise("invalid", "two members of one wait have the id %s", errors.show(id)) end
    if id then members[id] = number end
    if note[1] ~= nil then settle_expectations(note) end
  end
  return members
end

---@param leaf eddy.Leaf
---@param verb "pause"|"resume"|"stop"
---@param members table<string|number, integer>
---@return integer? member
function notes.target(leaf, verb, members)
  local id = leaf[verb]
  if not id or members[id] then return members[id] end
  local known = {}
  for other in pairs(members) do
    known[tostring(other)] = true
  end
  errors.raise("invalid", "cep.on: %s names the unknown id %s", verb, options.unknown(id, known))
end

---Raises what the user's predicates raise.
---@param note eddy.Note
---@param event any
---@return boolean
function notes.accept(note, event)
  local fields = type(event) == "table" and event or NO_FIELDS
  for at = 1, #note, 2 do
    local name, value = note[at], event
    if name ~= true then value = pattern.field_of(fields, name) end
    if not pattern.meets(value, note[at + 1]) then return false end
  end
  local where = note.leaf and note.leaf.where
  return not where or where(event) and true or false
end

return notes
