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

return snapshot
