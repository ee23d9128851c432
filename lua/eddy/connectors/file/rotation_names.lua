-- What the names of files say of how they came from each other, such as app.log, app.log.1 and app.log.2.gz.
local glob = require "eddy.connectors.file.glob"

local rotation_names = {}

---@alias eddy.FilesByPath table<string, eddy.GlobMember|eddy.SeenFile> the members, and the files that a scan has found

---@param path string
---@return string
function rotation_names.uncompressed(path) return (path:gsub("%.gz$", ""):gsub("%.zst$", "")) end

---@param path string
---@return string[] # the paths of which it may be a rotation or an archive
function rotation_names.originals(path)
  local plain = rotation_names.uncompressed(path)
  local stem, extension = plain:match "^(.-)[._-]%d[%d._:TZ-]*(%.[^./]*)$"
  return { plain, (plain:gsub("[._-]%d[%d._:TZ-]*$", "")), stem and stem .. extension }
end

---@param path string
---@return string # a glob that matches it and all of its rotations
function rotation_names.pattern(path) return glob.escape((path:gsub("%.[^./]*$", ""))) .. "*" end

---Leaves the files in the order of their names, except that a file follows its rotations, which go from old to new.
---@param files eddy.SeenFile[]
---@param by_path eddy.FilesByPath
function rotation_names.put_rotations_first(files, by_path)
  local keys = {}
  for _, file in ipairs(files) do
    local original, suffix = rotation_names.uncompressed(file.path):match "^(.-)[._-](%d[%d._:TZ-]*)$"
    -- A later date is newer, and a higher count is older.
    local age = suffix and suffix:find "^%d%d?%d?%d?%d?$" and ("%05d"):format(99999 - tonumber(suffix)) or suffix
    keys[file] = by_path[original] and ("%s\0%s\0%s"):format(original, age, file.path) or file.path .. "\1"
  end
  table.sort(files, function(one, other) return keys[one] < keys[other] end)
end

return rotation_names
