-- The files of a folder or a glob.
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local host = require "eddy.base.host"
local C = host.bind("base/files", "stream/glob", "stream/writer")

local glob = {}

---@param path string
---@return boolean # whether it is a folder or a glob, rather than one file
function glob.is_pattern(path) return path ~= "-" and C.glob_is_pattern(path) end

---@param path string a folder or a glob
---@return string
local function pattern_of(path)
  local own = C.glob_pattern_of(path)
  local pattern = ffi.string(own)
  C.free(own)
  -- `logs/**` and `logs/**.gz` are short for `logs/**/*` and `logs/**/*.gz`.
  return (pattern:gsub("%*%*$", "**/*"):gsub("%*%*([^/])", "**/*%1"))
end

---Raises if a folder cannot be read.
---@param path string a folder or a glob
---@return string[] files in the order of their names
---@return number size of them all
function glob.expand(path)
  local result = ffi.new "struct glob_result" --[[@as any]]
  C.glob_expand(pattern_of(path), result)
  local paths, files, seen = result.paths ~= nil and ffi.string(result.paths, result.paths_size) or "", {}, {}
  C.free(result.paths)
  for name in paths:gmatch "%Z+" do
    if not seen[name] then files[#files + 1] = name end
    seen[name] = true
  end
  if result.error ~= 0 then
    error(errors.bare("io", ("cannot read %s: %s"):format(files[1], host.strerror(result.error))))
  end
  table.sort(files)
  return files, result.bytes
end

---@param path string
---@return string # a glob that matches only that
function glob.escape(path) return (path:gsub("[][*?{}\\]", "\\%0")) end

---@param path string
---@return string
function glob.absolute(path)
  local joined = C.files_absolute(path)
  local text = ffi.string(joined):gsub("/%.%f[/]", ""):gsub("//+", "/")
  C.free(joined)
  return text
end

---@param path string a file, a folder or a glob
---@param file string
---@return boolean # whether that file is among those of the path, or would be if it were made
function glob.includes(path, file)
  local is_listed, files = true, { path }
  if glob.is_pattern(path) then
    is_listed, files = pcall(glob.expand, path)
  end
  for _, name in ipairs(is_listed and files or {}) do
    if C.writer_same_file(name, file) then return true end
  end
  local pattern, whole = pattern_of(glob.absolute(path)), glob.absolute(file)
  for depth = 0, select(2, whole:gsub("/", "")) do
    if C.glob_matches((pattern:gsub("%*%*/", ("*/"):rep(depth))), whole) then return true end
  end
  return false
end

return glob
