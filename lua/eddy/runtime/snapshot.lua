-- The app's files as one load or reload has read them, so that every cell gets the same text, whenever it starts.
local cell = require "eddy.runtime.cell"
local declarations = require "eddy.runtime.declarations"
local ffi = require "ffi"
local C = require("eddy.base.host").bind "app/snapshot"

local snapshot = { handle = C.app_snapshots(cell.app) }

---@param path string
---@return string? text
---@return integer? errno
local function read_from_disk(path)
  local file, _, code = io.open(path, "rb")
  if not file then return nil, code end
  local text, _, read_code = file:read "*a"
  file:close()
  return text, read_code
end

---Under `eddy test` there is no app and so no snapshot.
---`--watch` reloads when a file that was read in this way changes.
---@param path string
---@return string? text
---@return integer? errno why there is none
function snapshot.read(path)
  if declarations.generation == 0 then return read_from_disk(path) end
  local file = C.snapshots_read(snapshot.handle, declarations.generation, path)
  if file.error ~= 0 then return nil, file.error end
  return ffi.string(file.text, file.size)
end

---The app's Lua files as one load or reload has read them.
---@alias eddy.Need { kind: string, name: string, what: string } a declaration that a rule's code may call

---@class eddy.Version
---@field id string the same for the same files, in every process
---@field sources string the files, packed
---@field needs? eddy.Need[] once it has been evaluated

---@class eddy.Versions
---@field present fun(): eddy.Version
---@field evaluate fun(version: eddy.Version): eddy.Catalogue?, eddy.Error? does not wait
---@field check_needs fun(version: eddy.Version): eddy.Error?
---@field text_of fun(sources: string, path: string): string?

local versions_module

---@param module string names the eddy.Versions, which is loaded when it is first needed
function snapshot.keep_versions_with(module) versions_module = module end

---@return eddy.Versions? # nil if there is no app
function snapshot.versions() return versions_module and require(versions_module) end

return snapshot
