-- Errors of the operating system, as `io` errors.
local bytes = require "eddy.base.bytes"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local host = require "eddy.base.host"

ffi.cdef "const char *strerrorname_np(int code);"

---@class eddy.SystemError: eddy.Error
---@field code string such as "ENOENT"
---@field path? string

local errno = {}

---@param code integer
---@return string
function errno.name(code)
  local name = ffi.C.strerrorname_np(code)
  return name ~= nil and ffi.string(name) or tostring(code)
end

---@param code? integer
---@return boolean # whether it says that there is no such file
function errno.is_missing(code)
  local name = code and errno.name(code)
  return name == "ENOENT" or name == "ENOTDIR"
end

---@param code integer
---@param attempt string what could not be done, such as "read orders.json"
---@param cause? string in place of the system's own words
---@return eddy.SystemError
function errno.error(code, attempt, cause)
  local message = ("cannot %s: %s"):format(bytes.readable(attempt), cause or host.strerror(code))
  return rawset(errors.new("io", message), "code", errno.name(code))
end

return errno
