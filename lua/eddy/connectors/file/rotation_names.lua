-- What the names of files say of how they came from each other, such as app.log, app.log.1 and app.log.2.gz.
local glob = require "eddy.connectors.file.glob"

local rotation_names = { ARCHIVE_EXTENSIONS = { ".gz", ".zst" } }

local SUFFIX = "[._-](%d[%d._:TZ-]*)"
local LAST_SUFFIX, INNER_SUFFIX = "^(.-)" .. SUFFIX .. "$", "^(.-)" .. SUFFIX .. "(%.[^./]*)$"
local MOST_COUNT_DIGITS = 5

---@param path string
---@return string
function rotation_names.uncompressed(path)
  for _, extension in ipairs(rotation_names.ARCHIVE_EXTENSIONS) do
    if path:sub(-#extension) == extension then return path:sub(1, -#extension - 1) end
  end
  return path
end

---@param path string
---@return string[] # the paths of which it may be a rotation or an archive
function rotation_names.originals(path)
  local plain = rotation_names.uncompressed(path)
  local stem, _, extension = plain:match(INNER_SUFFIX)
  return { plain, plain:match(LAST_SUFFIX) or plain, stem and stem .. extension }
end

---@param path string
---@return string # a glob that matches it and all of its rotations
function rotation_names.pattern(path) return glob.escape((path:gsub("%.[^./]*$", ""))) .. "*" end

---@param path string
---@return string? original
---@return string? age which sorts the rotations of that from old to new
---@return boolean? is_counted its name has a count rather than a date
local function read_rotation(path)
  local plain = rotation_names.uncompressed(path)
  local original, suffix = plain:match(LAST_SUFFIX)
  if not original then
    local stem, date, extension = plain:match(INNER_SUFFIX)
    -- One like app-2.log may be another program's.
    if stem and #date > MOST_COUNT_DIGITS then return stem .. extension, date, false end
    return nil
  end
  local is_counted = #suffix <= MOST_COUNT_DIGITS and suffix:find "^%d+$" ~= nil
  -- A later date is newer, and a higher count is older.
  return original, is_counted and ("%05d"):format(99999 - tonumber(suffix)) or suffix, is_counted
end

---@param path string
---@param earlier string
---@param original string
---@return boolean # whether both are named as rotations of the original, in the same way, and `path` as the later
function rotation_names.is_later(path, earlier, original)
  local own_original, own_age, is_counted = read_rotation(path)
  local other_original, other_age, is_other_counted = read_rotation(earlier)
  return own_original == original
    and other_original == original
    and is_counted == is_other_counted
    and own_age > other_age
end

---Leaves the files in the order of their names, except that a file follows its rotations, which go from old to new.
---@param files eddy.SeenFile[]
---@param originals table<string, any> has the paths that a file has, or has just left
function rotation_names.put_rotations_first(files, originals)
  local keys = {}
  for _, file in ipairs(files) do
    local original, age = read_rotation(file.path)
    keys[file] = originals[original] and ("%s\0%s\0%s"):format(original, age, file.path) or file.path .. "\1"
  end
  table.sort(files, function(one, other) return keys[one] < keys[other] end)
end

return rotation_names
