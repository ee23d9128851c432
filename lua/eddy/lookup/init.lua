-- `eddy.lookup`: rows by key, held once for all cells. The main cell reads the source; any cell may ask for a row.
local Fingerprinter = require "eddy.base.fingerprint"
local cell = require "eddy.runtime.cell"
local contract = require "eddy.stream.contract"
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local field = require "eddy.value.field"
local key_of_value = require("eddy.lookup.keys").of_value
local native = require("eddy.value.codec").native
local options = require "eddy.base.options"
local registry = require "eddy.stream.registry"
local C = require("eddy.base.host").bind "lookup/rows"

---@class eddy.LookupOptions
---@field from string|eddy.Source
---@field key? eddy.KeyField default: the `key` or `topic` of the message
---@field refresh? eddy.Duration reads a finite source again this often

---@class eddy.LookupSettings
---@field name string
---@field what string names the lookup in messages
---@field from eddy.LoopSource
---@field key? eddy.KeyField
---@field refresh? number

---@class eddy.Lookup: eddy.Declaration
---@field name string
---@field private settings eddy.LookupSettings
---@field private rows ffi.cdata*
---@field private updater eddy.LookupUpdater|false on the main cell
---@field private identity string|false equal for lookups that are declared alike
local Lookup = {}
Lookup.__index = Lookup

local SCHEMA = { from = registry.source, key = field.check_key_option, refresh = options.interval }
local size_out = ffi.new "size_t[1]"

---@param name string
---@param given eddy.LookupOptions
---@return eddy.Lookup
local function declare(name, given)
  local what = declarations.claim("lookup", name)
  local settings = options.check(what, given, SCHEMA)
  if not settings.from then errors.raise("invalid", "%s needs a source in from", what) end
  if settings.from.is_chained then
    local text = "%s cannot read a loop, as it is loaded before any loop starts; read that loop's destination instead"
    errors.raise("invalid", text, what)
  end
  if settings.refresh and (settings.from.live or settings.from.durable) then
    errors.raise("invalid", "%s: refresh is for a source that can be read again, such as a query", what)
  end
  settings.name, settings.what = name, what
  local self = { name = name, settings = settings, rows = C.rows_named(name), updater = false, identity = false }
  return declarations.add("lookup", name, setmetatable(self, Lookup))
end

---It does not wait.
---@param key any for a key of several fields, the list of their values
---@return any # a copy of the key's row, or nil
function Lookup:get(key)
  if getmetatable(self) ~= Lookup then errors.require_colon(self, Lookup, "lookup:get") end
  if declarations.open then
    errors.raise("invalid", "%s is loaded after the top level has run; call get in a handler", self.settings.what)
  end
  local row_key = key_of_value(key, self.settings.key)
  local packed = row_key and C.rows_get(self.rows, row_key, size_out)
  if not row_key or packed == nil then return nil end
  return (native.unpack(packed, tonumber(size_out[0])))
end

---@return integer # how many rows it has
function Lookup:count() return C.rows_count(self.rows) end

function Lookup:validate()
  if not cell.is_main then return end
  local definition = { key = self.settings.key, refresh = self.settings.refresh }
  for index, leaf in ipairs(contract.leaves(self.settings.from)) do
    definition[index] = leaf.recipe
  end
  self.identity = Fingerprinter.new():of(definition)
end

function Lookup:load()
  self.updater = require("eddy.lookup.updater").new(self.settings)
  self.updater:load()
end

function Lookup:launch() self.updater:publish(self.rows) end

---@param live? eddy.Lookup
function Lookup:prepare(live)
  if live and live.identity == self.identity then return end
  -- The old and the new would each get a part of its messages.
  if live and live.settings.from.durable and self.settings.from.durable then
    errors.raise("invalid", "%s reads a source that acknowledges, so only a restart can change it", self.settings.what)
  end
  self:load()
end

function Lookup:discard()
  if self.updater then self.updater:stop() end
end

---@param fresh eddy.Lookup
function Lookup:update(fresh)
  self.settings, self.identity = fresh.settings, fresh.identity
  if not fresh.updater then return end
  self:discard()
  self.updater = fresh.updater
  self:launch()
end

---Its rows stay, since handlers of the old code may still ask for them.
Lookup.retire = Lookup.discard

require("eddy.runtime.recorded").wrap(Lookup, "lookup:", { "get", "count" }, {
  is_immediate = true,
  is_hot = true,
  ignores_receiver = true,
  target = function(self) return self.name end,
})

return { declare = declare }
