-- State in the embedded store. The process that first opens a space owns all of it until it ends, by a lock that the
-- kernel lets go of, so no commit is ever refused.
local database = require "eddy.store"
local store = require "eddy.store.state"

---@class eddy.EmbeddedPartition: eddy.StatePartition
---@field private name string its space in the file
---@field private failure eddy.Error|false
local Partition = {}
Partition.__index = Partition

function Partition:list(first, last) return database.list(self.name, first, last) end

function Partition:get(key) return self:list(key, key)[key] end

function Partition:put(key, value)
  if not self.failure then database.put(self.name, key, value) end
end

function Partition:when_committed(callback)
  database.when_committed(function(err)
    self.failure = self.failure or err or false
    callback(self.failure or nil)
  end)
end

function Partition.close() database.commit() end

---@type table<string, boolean>
local claimed = {}

---@param space string
local function claim(space)
  claimed[space] = database.claim(space)
  if claimed[space] then return end
  local advice = "give each process its own --data, or share the work with --cluster"
  error(store.refusal(("another process keeps the state of %s in this data folder; %s"):format(space, advice)))
end

---@param name string a partition's in the file
---@return string
local function space_of(name) return name:match "^(.*)/%d+$" or name end

---@type eddy.StateBackend
return {
  open = function(space, number)
    if not claimed[space] then claim(space) end
    return setmetatable({ name = ("%s/%d"):format(space, number), failure = false }, Partition)
  end,
  spaces = function()
    local spaces = {}
    for name in pairs(database.spaces()) do
      spaces[space_of(name)] = true
    end
    return spaces
  end,
  survey = function(_, inspect)
    for name in pairs(database.spaces()) do
      inspect(space_of(name), function(first, last) return database.list(name, first, last) end)
    end
  end,
  manage = function(holder) holder:take_up(store.all_partitions()) end,
}
