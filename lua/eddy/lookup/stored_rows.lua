-- The rows of a lookup whose source acknowledges, in the embedded store. Each process needs all of them, so in a
-- cluster too they stay with the process.
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local keys = require "eddy.lookup.keys"
local store = require "eddy.store"
local C = require("eddy.base.host").bind("lookup/rows", "store/store")

-- Every row's key is longer than this one.
local ID_KEY = "i"

---@class eddy.StoredRows
---@field id string made with the store, so that a new store reads a broker's messages from their beginning
---@field private space string
local StoredRows = {}
StoredRows.__index = StoredRows

---Waits.
---@param settings eddy.LookupSettings
---@return eddy.StoredRows
function StoredRows.open(settings)
  local space = settings.what
  if not store.claim(space) then
    errors.raise("io", "another process keeps %s in this data folder; give each process its own --data", space)
  end
  local id = store.list(space, ID_KEY, ID_KEY)[ID_KEY]
  if not id then
    id = require("eddy.crypto").uuid():sub(1, 8)
    store.put(space, ID_KEY, id)
    store.commit()
  end
  return setmetatable({ space = space, id = id }, StoredRows)
end

---@param key any a `struct row_key *`
---@param packed any nil removes the row
---@param size integer
function StoredRows:put(key, packed, size) C.store_put(store.changes(), self.space, key.data, key.size, packed, size) end

---@param callback fun(err?: eddy.Error)
function StoredRows.when_committed(_, callback) store.when_committed(callback) end

---Waits. If the lookup's `key` has changed, the rows move to their new keys.
---@param rows ffi.cdata*
---@param path? eddy.KeyField
function StoredRows:restore(rows, path)
  local key_of, moved = path and keys.reader(path), {}
  local stored_key = ffi.new "struct row_key" --[[@as any]]
  -- A part at a time, by the hash that begins each key, to keep Lua's heap small.
  for byte = 0, 255 do
    local first = string.char(byte)
    for bytes, packed in pairs(store.list(self.space, first .. "\0", first .. "\255")) do
      local key = key_of and key_of(packed, #packed)
      stored_key.data, stored_key.size = bytes, #bytes
      C.rows_put(rows, key or stored_key, packed, #packed)
      if key and ffi.string(key.data, key.size) ~= bytes then
        moved[#moved + 1] = { from = bytes, to = ffi.string(key.data, key.size), packed = packed }
      end
    end
  end
  for _, row in ipairs(moved) do
    store.put(self.space, row.from, nil)
  end
  for _, row in ipairs(moved) do
    store.put(self.space, row.to, row.packed)
  end
end

return StoredRows
