-- `postgres:TABLE` as a destination: each result is one row.
local errors = require "eddy.base.errors"
local options = require "eddy.base.options"
local server = require "eddy.connectors.postgres.server"

local SCHEMA = { upsert = options.name, extra = options.one_of("fail", "ignore") }

---@param name string
---@param given? table
---@return eddy.Target
local function new(name, given)
  if name:find "^postgres://" then
    errors.raise("invalid", "a PostgreSQL destination is postgres:TABLE; the server's URL goes in DATABASE_URL")
  end
  local what = "postgres:" .. name
  local checked = options.check(what, given, SCHEMA)
  local settings = { table = name, keys = {}, ignores_extra = checked.extra == "ignore" }
  for key in (checked.upsert or ""):gmatch "[^,]+" do
    table.insert(settings.keys, key:match "^%s*(.-)%s*$")
  end
  local url, shown = server.url(what), {}
  if checked.upsert then shown[1] = "upsert=" .. table.concat(settings.keys, ",") end
  if settings.ignores_extra then shown[#shown + 1] = "extra=ignore" end
  return {
    name = what .. (#shown > 0 and "?" .. table.concat(shown, "&") or ""),
    open = function() return require("eddy.connectors.postgres.writer").new(what, url, settings) end,
  }
end

return { new = new }
