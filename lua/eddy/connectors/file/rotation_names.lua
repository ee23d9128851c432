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
local function read_rotation(path)
  local plain = rotation_names.uncompressed(path)
  local original, suffix = plain:match(LAST_SUFFIX)
  if not original then
    local stem, date, extension = plain:match(INNER_SUFFIX)
    -- One like app-2.log may be another program's.
    if stem and #date > MOST_COUNT_DIGITS then return stem .. extension, date end
    return nil
  end
  local is_counted = #suffix <= MOST_COUNT_DIGITS and suffix:find "^%d+$" ~= nil
  -- A later date is newer, and a higher count is older.
  return original, is_counted and ("%05d"):format(99999 - tonumber(suffix)) or suffix
end

---@param path string
---@return string # the same for names that differ only in their numbers, or in being compressed
local function form_of(path) return (rotation_names.uncompressed(path):gsub("%d+", "0")) end

---Packing may renew a file's time of modification, so an archive's name must also say that it is the later one.
---@param path string of a file that was written after the next
---@param earlier string a rotation
---@param original string
---@return boolean # whether it is a rotation of the same file too
function rotation_names.is_later(path, earlier, original)
  local originals = rotation_names.originals(path)
  if form_of(path) ~= form_of(earlier) or originals[2] ~= original and originals[3] ~= original then return false end
  local age, earlier_age = select(2, read_rotation(path)), select(2, read_rotation(earlier))
  return rotation_names.uncompressed(path) == path or (age or "") > (earlier_age or "")
end

---Leaves the files in the order of their names, except that a file follows its rotations, which go from old to new.
---@param files eddy.SeenFile[]
---@param originals table<string, any> has the paths that a file has, or has just left
function rotation_names.put_rotations_first(files, originals)
  local keys = {}
  for _, file in ipairs(files) do
    local original, age = read_rotation(file.path)
    if file.rotated_from then
      original, age = file.rotated_from, ("%017.3f %s"):format(file.written_ms, age or "")
    end
    keys[file] = originals[original] and ("%s\0%s\0%s"):format(original, age, file.path) or file.path .. "\1"
  end
  table.sort(files, function(one, other) return keys[one] < keys[other] end)
end

return rotation_names
