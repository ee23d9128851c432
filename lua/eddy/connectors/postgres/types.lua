-- How the values of each type are converted. The server's catalogue says what a domain or an array is made of.
local C = require "eddy.connectors.postgres.native"
local ffi = require "ffi"

local types = {}

---By OID. Those of the built-in types never change. All other types are text.
local KINDS = {
  [16] = C.POSTGRES_BOOLEAN,
  [17] = C.POSTGRES_BYTES,
  [20] = C.POSTGRES_INTEGER, -- bigint
  [21] = C.POSTGRES_INTEGER, -- smallint
  [23] = C.POSTGRES_INTEGER,
  [26] = C.POSTGRES_INTEGER, -- oid
  [114] = C.POSTGRES_JSON,
  [700] = C.POSTGRES_DECIMAL, -- real
  [701] = C.POSTGRES_DECIMAL, -- double precision
  [1114] = C.POSTGRES_TIMESTAMP,
  [1184] = C.POSTGRES_TIMESTAMP, -- with time zone
  [1700] = C.POSTGRES_DECIMAL, -- numeric
  [3802] = C.POSTGRES_JSON, -- jsonb
}
local IS_FLOAT = { [700] = true, [701] = true }
-- "char", name, text, character and character varying.
local TEXTS = { 18, 19, 25, 1042, 1043 }

---@class eddy.PostgresType
---@field kind integer an `enum postgres_kind`
---@field is_array boolean
---@field is_float boolean it holds no more than a double does
---@field native ffi.cdata* `struct postgres_type`

---@param base integer the OID of the type, or of an array's elements
---@param delimiter? string between the elements, for an array
---@return eddy.PostgresType
function types.new(base, delimiter)
  local kind = KINDS[base] or C.POSTGRES_TEXT
  return {
    kind = kind,
    is_array = delimiter ~= nil,
    is_float = IS_FLOAT[base] or false,
    native = ffi.new("struct postgres_type", kind, delimiter and delimiter:byte() or 0),
  }
end

---@return table<integer, eddy.PostgresType> # by OID, those that need no look-up
function types.common()
  local common = {}
  for oid in pairs(KINDS) do
    common[oid] = types.new(oid)
  end
  for _, oid in ipairs(TEXTS) do
    common[oid] = types.new(oid)
  end
  return common
end

---Gives `oid`, `base` and `delimiter` for each type of $1, or if that is null, for all but those of tables' rows.
types.LOOK_UP = [[
  with recursive walk (oid, base, is_array) as (
    select t.oid, t.oid, false from pg_catalog.pg_type t where t.oid = any ($1::oid[])
      or $1 is null and t.typtype <> 'c'
        and not exists (select from pg_catalog.pg_type e where e.oid = t.typelem and e.typtype = 'c')
    union all
    select walk.oid, case t.typtype when 'd' then t.typbasetype else t.typelem end, is_array or t.typtype <> 'd'
    from walk join pg_catalog.pg_type t on t.oid = base
    where t.typtype = 'd' or t.typinput = 'pg_catalog.array_in'::regproc and not is_array
  )
  select walk.oid, base, case when is_array then t.typdelim end as delimiter
  from walk join pg_catalog.pg_type t on t.oid = base
  where t.typtype <> 'd' and (is_array or t.typinput <> 'pg_catalog.array_in'::regproc)
]]

return types
