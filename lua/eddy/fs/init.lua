-- `eddy.fs`: files and folders. Each call suspends the handler, and raises an `io` error if it fails.
local errno = require "eddy.base.errno"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local job = require "eddy.fs.job"
local options = require "eddy.base.options"
local C = require("eddy.base.host").bind "io/file"

local fs = { lines = require "eddy.fs.lines" }

---@param what string the call that the user made
---@param action integer one of `enum file_action`
---@param path string
---@param input? string
---@return integer code 0 or an errno
---@return string output
local function attempt(what, action, path, input)
  local handle = job.new(what, action, path, input)
  local code, output = job.run(what, handle, job.free)
  job.free(handle)
  return code, output
end

---@param what string
---@param verb string for the error
---@param action integer
---@param path string
---@param input? string
---@return string output
local function perform(what, verb, action, path, input)
  local code, output = attempt(what, action, path, input)
  if code ~= 0 then error(job.error(code, verb, path)) end
  return output
end

local TOO_LARGE = ("it is over %d GiB; eddy.fs.lines reads any size"):format(C.FILE_MOST_BYTES / 2 ^ 30)

---@param path string
---@return string contents byte for byte
function fs.read(path)
  local code, contents = attempt("eddy.fs.read", C.FILE_READ, path)
  if code ~= 0 then error(job.error(code, "read", path, errno.name(code) == "EFBIG" and TOO_LARGE or nil)) end
  return contents
end

---Replaces the file's contents, making it if need be.
---@param path string
---@param contents string
function fs.write(path, contents)
  contents = options.argument("eddy.fs.write: the contents", options.string, contents)
  perform("eddy.fs.write", "write", C.FILE_WRITE, path, contents)
end

---Adds to the file's end, making it if need be.
---@param path string
---@param text string
function fs.append(path, text)
  text = options.argument("eddy.fs.append: the text", options.string, text)
  perform("eddy.fs.append", "append to", C.FILE_APPEND, path, text)
end

---@class eddy.FileFacts
---@field type "file"|"directory"|"fifo"|"socket"|"device"
---@field size integer bytes
---@field modified integer epoch milliseconds
---@field mode integer the permission bits

---Follows symbolic links.
---@param path string
---@return eddy.FileFacts
function fs.stat(path)
  local facts = ffi.new "struct file_facts" --[[@as any]]
  ffi.copy(facts, perform("eddy.fs.stat", "stat", C.FILE_STAT, path), ffi.sizeof(facts) --[[@as integer]])
  return { type = ffi.string(facts.type), size = facts.size, modified = facts.modified_ms, mode = facts.permissions }
end

---Raises if that cannot be known, as when a folder on the way may not be entered.
---@param path string
---@return boolean
function fs.exists(path)
  local code = attempt("eddy.fs.exists", C.FILE_STAT, path)
  if code == 0 then return true end
  if errno.is_missing(code) then return false end
  error(job.error(code, "stat", path))
end

---@param path string a folder
---@return string[] names sorted by their bytes, without "." and ".."
function fs.list(path)
  local packed = perform("eddy.fs.list", "list", C.FILE_LIST, path)
  local names, count, at = require("eddy.json").array(), 0, 1
  while at <= #packed do
    local ending = packed:find("\0", at, true)
    count = count + 1
    names[count], at = packed:sub(at, ending - 1), ending + 1
  end
  return names
end

---Removes a file, a link or an empty folder.
---@param path string
---@param given? { recursive?: boolean } `recursive` removes a folder with all that is in it
function fs.remove(path, given)
  local what = "eddy.fs.remove"
  if not options.check(what, given, { recursive = options.boolean }).recursive then
    perform(what, "remove", C.FILE_REMOVE, path)
    return
  end
  -- A slash at the end would follow a link. The paths refused are what joining an empty or stray name leaves.
  local tree = options.argument(what .. ": the path", options.name, path):gsub("/+$", "")
  if ("/" .. tree):find "/%.?%.?$" then
    errors.raise("invalid", "%s: a recursive removal needs a path that ends in a name; got %s", what, errors.show(path))
  end
  perform(what, "remove", C.FILE_REMOVE_TREE, tree)
end

---Replaces a file at the new path in one step.
---@param path string
---@param new_path string on the same file system
function fs.rename(path, new_path)
  options.argument("eddy.fs.rename: the new path", options.name, new_path)
  local code = attempt("eddy.fs.rename", C.FILE_RENAME, path, new_path)
  if code ~= 0 then error(rawset(errno.error(code, "rename " .. path .. " to " .. new_path), "path", path)) end
end

---Makes a folder and its parents, unless they exist.
---@param path string
function fs.mkdir(path) perform("eddy.fs.mkdir", "make the folder", C.FILE_MAKE_FOLDER, path) end

require("eddy.runtime.recorded").wrap(
  fs,
  "eddy.fs.",
  { "read", "write", "append", "stat", "exists", "list", "remove", "rename", "mkdir" }
)

return fs
