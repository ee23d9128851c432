-- The code that each instance of a durable engine runs on: its rule, as one version of the app declares it.
--
-- Each log of the journal has the number of one such code. A code is forgotten with its last log.
local errors = require "eddy.base.errors"
local snapshot = require "eddy.runtime.snapshot"
local C = require("eddy.base.host").bind "rule/journal"

---@class eddy.Code
---@field number integer
---@field name string the rule's
---@field version? eddy.Version nil for the instances of format 1, which run on whatever code is present
---@field script? eddy.Script nil if it cannot be loaded
---@field first_wait? eddy.FirstWait|false of an earlier version
---@field key_of? fun(event: any): any likewise
---@field catalogue? eddy.Catalogue likewise, which this keeps in memory
---@field fault? eddy.Error why it cannot
---@field logs integer how many stored ones have it
---@field variables? table<string, string> see rule/durable/labels.lua

---@class eddy.Codes
---@field by_number table<integer, eddy.Code>
---@field present table<integer, eddy.Code> by the rule's number
---@field private engine eddy.Engine
---@field private journal ffi.cdata*
---@field private last_number integer
local Codes = {}
Codes.__index = Codes

---The earlier versions that this cell has evaluated, by id. The partitions of a cluster share them.
---@type table<string, eddy.Catalogue>
local evaluated = setmetatable({}, { __mode = "v" })

---@param engine eddy.Engine
---@param journal ffi.cdata*
---@return eddy.Codes
function Codes.new(engine, journal)
  return setmetatable({ engine = engine, journal = journal, by_number = {}, present = {}, last_number = 0 }, Codes)
end

---@private
---@param code table
---@return eddy.Code
function Codes:add(code)
  self.last_number = self.last_number + 1
  code.number, code.logs, self.by_number[self.last_number] = self.last_number, 0, code
  return code
end

---The instances that start from now on run on the rule as it is.
---@param number integer the rule's
---@param rule eddy.Rule
function Codes:use_present(number, rule)
  if self.present[number] and self.present[number].script == rule.script then return end
  local versions = snapshot.versions()
  self.present[number] = self:add { name = rule.name, script = rule.script, version = versions and versions.present() }
  C.journal_use_code(self.journal, number, self.present[number].number)
end

---Evaluates its version, unless that has been done. It does not wait.
---@param code eddy.Code
---@return eddy.Script?
function Codes.load(code)
  if code.script then return code.script end
  local version, versions = assert(code.version), snapshot.versions()
  ---@type eddy.Catalogue?, eddy.Error?
  local catalogue, err = evaluated[version.id], errors.bare("invalid", "the store lacks its sources")
  if not catalogue and version.sources and versions then
    catalogue, err = versions.evaluate(version)
  end
  local entry = catalogue and catalogue.by_what[('rule "%s"'):format(code.name)]
  if not entry then
    code.fault = catalogue and errors.bare("invalid", "it does not declare the rule") or err
    return nil
  end
  local rule = entry.fresh --[[@as eddy.Rule]]
  evaluated[version.id], code.catalogue = catalogue, catalogue
  code.script, code.first_wait, code.key_of = rule.script, rule:find_first_wait(), rule.key_of
  return code.script
end

---The code for stored logs. Waits.
---@param number integer the rule's
---@param id? string the version's
---@param read_sources fun(id: string): string?
---@return eddy.Code
function Codes:find(number, id, read_sources)
  local present = self.present[number]
  if id == (present.version and present.version.id) then return present end
  if not id then return self:add { name = present.name, script = present.script } end
  local code = self:add { name = present.name, version = { id = id, sources = read_sources(id) } }
  Codes.load(code)
  return code
end

---Call it when `logs` counts every log that has a record.
function Codes:forget_unused()
  if self.last_number == #self.present then return end
  local scripts = {}
  for _, code in ipairs(self.present) do
    scripts[code.script], scripts[code] = true, true
  end
  for number, code in pairs(self.by_number) do
    if code.logs == 0 and not scripts[code] then self.by_number[number] = nil end
    if code.logs > 0 and code.script then scripts[code.script] = true end
  end
  for place, first_wait in pairs(self.engine.first_waits) do
    if not scripts[first_wait.script] then self.engine.first_waits[place] = nil end
  end
end

return Codes
