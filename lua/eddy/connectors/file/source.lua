-- Files, folders, globs and standard input as sources.
local FileInput = require "eddy.connectors.file.input"
local Keepalive = require "eddy.runtime.keepalive"
local contract = require "eddy.stream.contract"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local format = require "eddy.format"
local glob = require "eddy.connectors.file.glob"
local options = require "eddy.base.options"
local C = require("eddy.base.host").bind("stream/file_search", "stream/writer")

local OPTIONS = format.extend { follow = options.boolean, start = options.one_of("beginning", "end") }

local file = {}

---@param path string
---@return string[] files
---@return number size of them all
local function find_files(path)
  local found, size = glob.expand(path)
  local files = {}
  for _, name in ipairs(found) do
    -- Closing a descriptor of the store's file would let go of SQLite's locks on it.
    if not ("/" .. name):find "/eddy%.db[%w.-]*$" and not ("/" .. name):find "/eddy%.consumers$" then
      files[#files + 1] = name
    end
  end
  if #files == 0 then error(errors.bare("io", ("cannot read %s: it has no files"):format(path))) end
  return files, size
end

---@param path string
---@param checked table
---@param intake eddy.Intake
---@return eddy.Reader
local function open(path, checked, intake)
  local is_single = not glob.is_pattern(path)
  local group =
    { intake = intake, keepalive = Keepalive.new "io", awaited = {}, with_threads = 0, read = 0, is_single = is_single }
  local files, size, inputs, decoders = { path }, nil, {}, {}
  if not is_single then
    files, size = find_files(path)
  end
  for index, name in ipairs(files) do
    local extension = format.of_extension(name) or ""
    decoders[extension] = decoders[extension] or format.decoder(path, checked, name)
    inputs[index] = FileInput.new(name, decoders[extension], group)
  end
  if is_single then
    local err = inputs[1]:open()
    if err then error(err) end
    inputs[1]:prepare()
    size = inputs[1].size or nil
  end
  for _, input in ipairs(inputs) do
    intake.add_input(input)
  end
  intake.finish()
  return {
    pause = function()
      group.awaited = {}
      group.keepalive:set(false)
    end,
    close = function()
      for _, input in ipairs(inputs) do
        input:close()
      end
    end,
    progress = function() return group.read, size end,
  }
end

---A program can set a file's time of modification, as a deploy may. It cannot set that of the last change.
---@param path string
---@return string
local function version_of(path)
  local parts, sighting = {}, ffi.new "struct file_sighting" --[[@as any]]
  for index, name in ipairs(glob.is_pattern(path) and find_files(path) or { path }) do
    local is_file = C.file_search_inspect(name, sighting)
    parts[index] = is_file and ("%s %d %.3f"):format(name, sighting.size, sighting.changed_ms) or name
  end
  return table.concat(parts, "\n")
end

---@class eddy.FileSource: eddy.LoopSource
---@field decoder eddy.Decoder

---@class eddy.FileOptions: eddy.FormatOptions
---@field follow? boolean
---@field start? "beginning"|"end"

---@param path string a file, a folder or a glob; "-" is standard input
---@param given? eddy.FileOptions
---@return eddy.Source
function file.new(path, given)
  options.argument("source.file: the path", options.name, path)
  local checked = options.check(path, given, OPTIONS)
  local decoder = format.decoder(path, checked, path)
  if checked.follow then return require("eddy.connectors.file.follow").new(path, checked) end
  if checked.start then errors.raise("invalid", "%s: start needs follow = true", path) end
  return contract.source {
    name = path,
    decoder = decoder,
    reads_file = function(other)
      if glob.is_pattern(path) then return glob.includes(path, other) end
      return C.writer_same_file(path == "-" and "/dev/stdin" or path, other)
    end,
    probe = function()
      if glob.is_pattern(path) then
        find_files(path)
      elseif path ~= "-" then
        require("eddy.fs").stat(path)
      end
    end,
    version = path ~= "-" and function() return version_of(path) end or nil,
    open = function(_, intake) return open(path, checked, intake) end,
  }
end

return file
