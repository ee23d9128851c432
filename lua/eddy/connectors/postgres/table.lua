-- A table as the server defines it, and the statements that write to it. Every name in them is quoted by the server.
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local json = require "eddy.json"
local options = require "eddy.base.options"

-- A name is first tried as it is written, and then in lower case, as SQL reads one that is not quoted. COPY ignores a
-- table's rules, and refuses a view and row security. The default of a domain counts as the column's.
local DEFINITION = [[
  select c.oid::regclass::text as quoted,
    c.relkind in ('r', 'p') and not c.relhasrules and not c.relrowsecurity as takes_copy,
    c.relrowsecurity and has_any_column_privilege(c.oid, 'insert') as has_policies,
    (select json_agg(json_build_object(
        'name', a.attname, 'quoted', quote_ident(a.attname), 'oid', a.atttypid::bigint,
        'has_default', a.atthasdef or a.attidentity <> '' or t.typdefault is not null,
        'is_fixed', a.attidentity = 'a') order by a.attnum)
      from pg_catalog.pg_attribute a join pg_catalog.pg_type t on t.oid = a.atttypid
      where a.attrelid = c.oid and a.attnum > 0 and not a.attisdropped and a.attgenerated = '') as columns
  from pg_catalog.pg_class c
  where c.oid = coalesce(to_regclass($1), to_regclass(lower($1)))
]]

---@class eddy.PostgresColumn
---@field name string
---@field quoted string
---@field oid integer of its type
---@field has_default boolean
---@field is_fixed boolean an identity that no UPDATE may set

---@class eddy.PostgresTable
---@field text string the definition, to compare it with a later one
---@field takes_copy boolean
---@field has_policies boolean row security may refuse a row
---@field columns eddy.PostgresColumn[] those that can be written
---@field by_name table<string, eddy.PostgresColumn>
---@field native ffi.cdata* `struct postgres_column[]`
---@field private quoted string
---@field private keys eddy.PostgresColumn[] those of `upsert`
local Table = {}
Table.__index = Table

---@param name string TABLE or SCHEMA.TABLE
---@return string
local function quote(name) return '"' .. name:gsub('"', '""'):gsub("%.", '"."', 1) .. '"' end

---@param connection eddy.PostgresConnection
---@param deadline eddy.PostgresDeadline
---@param name string
---@param key_names string[]
---@return eddy.PostgresTable
function Table.read(connection, deadline, name, key_names)
  local what, found = connection.what, connection:select(deadline, DEFINITION, quote(name))[1]
  if not (found and found.columns) then errors.raise("invalid", "%s: the database has no such table", what) end
  local self, oids = found, {}
  self.text, self.by_name, self.keys = json.encode(found), {}, {}
  self.native = ffi.new("struct postgres_column[?]", #self.columns)
  for index, column in ipairs(self.columns) do
    oids[index], self.by_name[column.name] = column.oid, column
  end
  for index, of in ipairs(connection:types_of(deadline, oids)) do
    local native, column = self.native[index - 1], self.columns[index]
    native.name, native.type, native.has_default = column.name, of.native, column.has_default
  end
  for index, key in ipairs(key_names) do
    self.keys[index] = self.by_name[key]
      or self.by_name[key:lower()]
      or errors.raise("invalid", "%s: upsert: the table has no column %s", what, options.unknown(key, self.by_name))
  end
  return setmetatable(self, Table)
end

---@param columns eddy.PostgresColumn[]
---@param format string takes a column's quoted name for each "@", and its number for each "#"
---@return string
local function list(columns, format)
  local items = {}
  for number, column in ipairs(columns) do
    items[number] = format:gsub("[@#]", { ["@"] = column.quoted, ["#"] = number })
  end
  return table.concat(items, ", ")
end

---@private
---@param chosen string as `postgres_rows_columns` gives it
---@return eddy.PostgresColumn[]
function Table:columns_of(chosen)
  local columns = {}
  for place in chosen:gmatch "()1" do
    columns[#columns + 1] = self.columns[place]
  end
  return columns
end

---@param chosen string
---@return string sql
function Table:copy(chosen) return ("copy %s (%s) from stdin"):format(self.quoted, list(self:columns_of(chosen), "@")) end

---An upsert sets only the columns that the row has fields for.
---@param chosen string
---@return string sql
function Table:insert(chosen)
  local columns, is_key, changed = self:columns_of(chosen), {}, {}
  -- COPY too takes a value that is given for an identity.
  local values = #columns == 0 and "default values"
    or ("(%s) overriding system value values (%s)"):format(list(columns, "@"), list(columns, "$#"))
  local insert = ("insert into %s %s"):format(self.quoted, values)
  if #self.keys == 0 then return insert end
  for _, key in ipairs(self.keys) do
    is_key[key] = true
  end
  for _, column in ipairs(columns) do
    if not (is_key[column] or column.is_fixed) then changed[#changed + 1] = column end
  end
  local action = #changed == 0 and "nothing" or "update set " .. list(changed, "@ = excluded.@")
  return ("%s on conflict (%s) do %s"):format(insert, list(self.keys, "@"), action)
end

return Table
