-- Remembers what some tables hold, and all the tables inside them, so that later changes can be undone in place.
local clear = require "table.clear"
local codec = require "eddy.value.codec"
local next_entry = require("eddy.base.globals").next_entry
local shape = require "eddy.value.shape"

local metatable_of, type = debug.getmetatable, type

---@class eddy.UndoLog
---@field entry_count integer
---@field private table_count integer
---@field private tables table[]
---@field private metatables (table|false)[] for each table
---@field private ends integer[] for each table, the number of its last entry
---@field private keys any[]
---@field private values any[]
---@field private is_listed table<table, true>
local UndoLog = {}
UndoLog.__index = UndoLog

---@return eddy.UndoLog
function UndoLog.new()
  local self = { entry_count = 0, table_count = 0, tables = {}, metatables = {}, ends = {}, keys = {}, values = {} }
  self.is_listed = {}
  return setmetatable(self, UndoLog)
end

---Whether a metatable has a method from eddy's own library.
---@type table<table, boolean>
local is_library_class = setmetatable({}, { __mode = "k" })

---@param methods any
---@return boolean
local function has_library_code(methods)
  for _, method in next_entry, type(methods) == "table" and methods or {} do
    if type(method) == "function" and debug.getinfo(method, "S").source:find "^.%[eddy%]" then return true end
  end
  return false
end

---A ref, a metric or a loop leads to the state of the whole cell, which must never be put back.
---@param value table
---@return boolean
local function is_library_object(value)
  local meta = metatable_of(value)
  if not meta or meta == codec.array or shape.is(meta) then return false end
  if is_library_class[meta] == nil then
    is_library_class[meta] = has_library_code(meta) or has_library_code(rawget(meta, "__index"))
  end
  return is_library_class[meta]
end

---Forgets what it had.
---@param root table
function UndoLog:record(root)
  local tables, keys, values, is_listed = self.tables, self.keys, self.values, self.is_listed
  if self.table_count > 1 then clear(is_listed) end
  local done, table_count, entry_count = 0, 1, 0
  tables[1] = root
  repeat
    done = done + 1
    for key, value in next_entry, tables[done] do
      entry_count = entry_count + 1
      keys[entry_count], values[entry_count] = key, value
      if type(value) == "table" and not is_listed[value] and not is_library_object(value) then
        table_count = table_count + 1
        tables[table_count], is_listed[value] = value, true
      end
    end
    self.ends[done], self.metatables[done] = entry_count, metatable_of(tables[done]) or false
  until done == table_count
  self.table_count, self.entry_count = table_count, entry_count
end

function UndoLog:undo()
  for number = 1, self.table_count do
    local changed = self.tables[number]
    clear(changed)
    for entry = (self.ends[number - 1] or 0) + 1, self.ends[number] do
      rawset(changed, self.keys[entry], self.values[entry])
    end
    debug.setmetatable(changed, self.metatables[number] or nil)
  end
end

return UndoLog
