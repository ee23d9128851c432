-- The app's files as one load or reload has read them, so that every cell gets the same text, whenever it starts.
local cell = require "eddy.runtime.cell"
local declarations = require "eddy.runtime.declarations"
local ffi = require "ffi"
local C = require("eddy.base.host").bind "app/snapshot"

local snapshot = { handle = C.app_snapshots(cell.app) }

---`--watch` reloads when a file that was read in this way changes.
---@param path string
---@return string? text
---@return integer? errno why there is none
function snapshot.read(path)
  local file = C.snapshots_read(snapshot.handle, declarations.generation, path)
  if file.error ~= 0 then return nil, file.error end
  return ffi.string(file.text, file.size)
end

return snapshot
