-- Refs. A cell has one object for each actor that it knows of, so refs compare and index by identity.
--
-- A spawned actor is known by its id. One by key is known by its address, "Behaviour/key", which is also its name in
-- the tree: its ref outlasts each life of the actor and points to the latest one seen.
local cell = require "eddy.runtime.cell"
local ffi = require "ffi"
local message = require "eddy.value.message"
local registry = require "eddy.actor.registry"

local C, handle, dispatch, live_refs, istype = registry.C, registry.handle, registry.dispatch, registry.refs, ffi.istype
local MOST_ACTORS, MOST_CELLS, DEEPEST_SHOWN = C.TREE_MOST_ACTORS, 65536, 32

---@class eddy.Ref
---@field slot integer private, as are the next four; see `struct actor_ref`
---@field index integer
---@field generation integer
---@field cell integer
---@field context integer
local methods = {}

local refs = {
  ---Filled in by eddy.actor.methods.
  methods = methods,
  ---The metatables of tables that stand for the ref in their field `ref`.
  ---@type table<table, boolean>
  wrapper_metatables = {},
}

---@param one any
---@param other any
---@return boolean
function refs.are_equal(one, other) return rawequal(refs.of(one), refs.of(other)) end

---@type any
local Ref = ffi.metatype("struct actor_ref", {
  __index = methods,
  __tostring = function(ref) return "actor " .. refs.describe(ref) end,
  __eq = refs.are_equal,
})

refs.type = Ref
---The parent of the actors that have none.
---@type eddy.Ref
refs.ROOT = Ref()

---By id or address. A ref with a slot is listed only if another cell may know of it.
---@type table<number|string, eddy.Ref>
local known = setmetatable({}, { __mode = "v" })
---@type table<eddy.Ref, string>
local addresses = setmetatable({}, { __mode = "k" })
refs.addresses = addresses

---@param value any
---@return eddy.Ref? # the ref that it is or stands for
function refs.of(value)
  if istype(Ref, value) then return value end
  return type(value) == "table" and refs.wrapper_metatables[getmetatable(value)] and value.ref or nil
end

---@type eddy.Check
function refs.check(value) return refs.of(value), "an actor's ref" end

---@param ref eddy.Ref
---@return number
function refs.id(ref) return ref.generation * MOST_ACTORS + ref.index end

---Keeps the ref findable by its id for as long as anyone holds it.
---@param ref eddy.Ref
---@return number|string identity
---@return integer place
function refs.export(ref)
  local identity = addresses[ref] or refs.id(ref)
  if not known[identity] then known[identity] = ref end
  return identity, ref.context * MOST_CELLS + ref.cell
end

local scratch = Ref()

---@param found eddy.Ref a copy of a spawned actor's ref, which is not kept
---@return eddy.Ref
local function intern(found)
  local slot = found.cell == cell.id and C.mailbox_slot_of(handle, found) or 0
  if slot > 0 then return live_refs[slot] end
  local id = refs.id(found)
  local ref = known[id] or Ref(0, found.index, found.generation, found.cell, found.context)
  known[id] = ref
  return ref
end
refs.intern = intern

---@param identity number|string as `export` gave them
---@param place? integer
---@return eddy.Ref
function refs.import(identity, place)
  local ref = known[identity]
  if ref then return ref end
  if type(identity) == "string" then
    ref = Ref()
    known[identity], addresses[ref] = ref, identity
    return ref
  end
  scratch.index, scratch.generation = identity % MOST_ACTORS, math.floor(identity / MOST_ACTORS)
  scratch.cell, scratch.context = place % MOST_CELLS, math.floor(place / MOST_CELLS)
  return intern(scratch)
end

---@return string # what the last call to the tree wrote
function refs.text() return ffi.string(dispatch.text, dispatch.text_size) end

---Points the ref of an actor by key at the life that a search has found.
---@param ref eddy.Ref
---@param found eddy.Ref
function refs.point_at(ref, found)
  ref.index, ref.generation, ref.cell, ref.context = found.index, found.generation, found.cell, found.context
end

---@param offset integer from 0, among what the last search of the tree found
---@return eddy.Ref? # nil for one by key that has ended since
function refs.found(offset)
  local found = dispatch.found[offset]
  if found.slot ~= C.FOUND_BY_KEY then return intern(found) end
  if not C.tree_name(handle, found) then return nil end
  local ref = refs.import(refs.text())
  refs.point_at(ref, found)
  return ref
end

---@param ref eddy.Ref
---@return eddy.Ref?
function refs.parent_of(ref) return C.tree_parent(handle, ref) > 0 and refs.found(0) or nil end

---@param count integer how many the last search found
---@return eddy.Ref[]
function refs.all_found(count)
  local list = {}
  for offset = 0, count - 1 do
    list[#list + 1] = refs.found(offset)
  end
  return list
end

---@param ref eddy.Ref
---@param most_depth? integer
---@return string
function refs.path(ref, most_depth)
  if C.tree_path(handle, ref, most_depth or MOST_ACTORS) then return refs.text() end
  return "/" .. (addresses[ref] or ("$%.0f"):format(refs.id(ref)))
end

---The actor's path for an error message, unless the path is very long.
---@param ref eddy.Ref
---@return string
function refs.describe(ref) return refs.path(ref, DEEPEST_SHOWN) end

local SPAWNED, BY_KEY = "s", "k"
local numbers = ffi.new "double[3]"

message.register {
  name = "ref",
  is = function(value) return refs.of(value) ~= nil end,
  resolve = refs.of,
  to_bytes = function(value)
    local identity, place = refs.export(refs.of(value) --[[@as eddy.Ref]])
    if type(identity) == "string" then return BY_KEY .. identity end
    numbers[0], numbers[1], numbers[2] = identity, place, cell.run
    return SPAWNED .. ffi.string(numbers, 24)
  end,
  from_bytes = function(bytes)
    if bytes:sub(1, 1) == BY_KEY then return refs.import(bytes:sub(2)) end
    ffi.copy(numbers, bytes:sub(2), 24)
    -- A spawned actor that an earlier run stored has ended, and another may have its id now. No actor has the last
    -- generation, so this gives a dead ref.
    if numbers[2] ~= cell.run then return refs.import(C.TREE_LAST_GENERATION * MOST_ACTORS + 1, 0) end
    return refs.import(numbers[0], numbers[1])
  end,
}

return refs
