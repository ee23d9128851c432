-- The contents of the registry's envelopes. Here and in the modules around, a message is passed as the arguments
-- `sender, ask, count, a, b, c, d`: a ref or nil, an ask or nil, and the values as eddy.actor.values holds them.
--
-- The registry keeps an envelope's *content*: its count of values, or with an ask the count's complement, which is
-- below 0. Only the fields that the content names are written or read, since each costs every message time.
local new_table = require "table.new"
local registry = require "eddy.actor.registry"

local lshift, bnot, bor = require("bit").lshift, require("bit").bnot, require("bit").bor
local C, handle, dispatch = registry.C, registry.handle, registry.dispatch
local SENDER, A, B, ASK, SHIFT = 0, 1, 2, 3, 2

-- Arrays of a fixed size, so that storing nil never makes Lua rehash them. The second is for `c` and `d`, and grows
-- only when they are used.
dispatch.capacity = 64
local fields, wide_fields, wide_capacity = new_table(lshift(dispatch.capacity, SHIFT), 0), {}, 0
---@type table<integer, integer>
local attempts = {}

local envelopes = {}

---@param old table
---@param old_size integer
---@param size integer
---@return table
local function enlarged(old, old_size, size)
  local new = require("eddy.runtime.memory").grant(require "table.new", size, 0)
  return table.move(old, 1, old_size, 1, new) ---@diagnostic disable-line: deprecated
end

---Must come before `fill`, for an envelope that is not from `mailbox_send`.
---@param envelope integer
function envelopes.ensure_capacity(envelope)
  if envelope < dispatch.capacity then return end
  fields = enlarged(fields, lshift(dispatch.capacity, SHIFT), lshift(2 * envelope, SHIFT))
  dispatch.capacity = 2 * envelope
end

---@param ask? eddy.Ask
---@param count integer
---@return integer
function envelopes.content(ask, count) return ask and bnot(count) or count end

---@param envelope integer
---@param sender? eddy.Ref
---@param ask? eddy.Ask
---@param count integer
function envelopes.fill(envelope, sender, ask, count, a, b, c, d)
  local at = lshift(envelope, SHIFT)
  fields[bor(at, B)], fields[bor(at, A)], fields[at + SENDER] = b, a, sender
  if ask then fields[bor(at, ASK)] = ask end
  if count <= 2 then return end
  if envelope >= wide_capacity then
    wide_fields, wide_capacity = enlarged(wide_fields, 2 * wide_capacity, 2 * dispatch.capacity), dispatch.capacity
  end
  wide_fields[lshift(envelope, 1) + 1], wide_fields[lshift(envelope, 1)] = d, c
end

---Drops the references, so that the garbage collector can free the values.
---@param envelope integer
---@param content integer
function envelopes.empty(envelope, content)
  local at = lshift(envelope, SHIFT)
  fields[bor(at, B)], fields[bor(at, A)] = nil, nil
  if content < 0 then
    fields[bor(at, ASK)], content = nil, bnot(content)
  end
  if content > 2 then
    wide_fields[lshift(envelope, 1) + 1], wide_fields[lshift(envelope, 1)] = nil, nil
  end
end

---Frees an envelope that the dispatcher does not free at the end of a turn.
---@param envelope integer
function envelopes.discard(envelope)
  envelopes.empty(envelope, C.mailbox_content(handle, envelope))
  if attempts[envelope] then attempts[envelope] = nil end
  C.mailbox_discard(handle, envelope)
end

---@param envelope integer
---@return eddy.Ref?
function envelopes.sender(envelope) return fields[lshift(envelope, SHIFT) + SENDER] end

---@param envelope integer
---@return eddy.Ask?
function envelopes.ask(envelope) return fields[bor(lshift(envelope, SHIFT), ASK)] end

---@param envelope integer
---@param count integer
---@return any a, any b, any c, any d
function envelopes.read(envelope, count)
  local at = lshift(envelope, SHIFT)
  local b, a = fields[bor(at, B)], fields[bor(at, A)]
  if count > 2 then return a, b, wide_fields[lshift(envelope, 1)], wide_fields[lshift(envelope, 1) + 1] end
  return a, b, nil, nil
end

---@param envelope integer
---@return integer count, any a, any b, any c, any d
function envelopes.values(envelope)
  local content = C.mailbox_content(handle, envelope)
  local count = content < 0 and bnot(content) or content
  return count, envelopes.read(envelope, count)
end

---@param envelope integer
---@return eddy.Ref? sender, eddy.Ask? ask, integer count, any a, any b, any c, any d
function envelopes.message(envelope)
  return envelopes.sender(envelope), envelopes.ask(envelope), envelopes.values(envelope)
end

---@param envelope integer
---@return integer # how many tries at handling it have failed
function envelopes.attempts(envelope) return attempts[envelope] or 0 end

---Counts a failed try.
---@param envelope integer
---@return integer # how many there have been
function envelopes.count_attempt(envelope)
  attempts[envelope] = envelopes.attempts(envelope) + 1
  return attempts[envelope]
end

return envelopes
