-- Waits for the host's file jobs.
local cell = require "eddy.runtime.cell"
local errno = require "eddy.base.errno"
local ffi = require "ffi"
local fiber = require "eddy.runtime.fiber"
local options = require "eddy.base.options"
local wait = require "eddy.runtime.wait"
local C = require("eddy.base.host").bind "io/file"

local job = {}

---Keeps each job's input from the collector while the host borrows it, also after a cancelled wait.
---@type table<ffi.cdata*, string>
local lent = {} -- luacheck: ignore 241

---Raises unless the path is valid and the handler can wait.
---@param what string the call that the user made
---@param action integer one of `enum file_action`
---@param path any
---@param input? string
---@return ffi.cdata* handle
function job.new(what, action, path, input)
  if not options.name(path) then options.argument(what .. ": the path", options.name, path) end
  fiber.prepare(what)
  local handle = C.file_job_new(action, path, input, input and #input or 0)
  lent[handle] = input
  return handle
end

---@param handle ffi.cdata*
function job.free(handle)
  lent[handle] = nil
  C.file_job_free(handle)
end

---@param what string
---@param handle ffi.cdata*
---@param free fun(handle: ffi.cdata*) called if the wait is cancelled, once the host has let go of the job
---@return integer code 0 or an errno
---@return string output
function job.run(what, handle, free)
  local code = wait.notice(
    what,
    function(token) C.file_job_start(handle, cell.handle, token) end,
    function() free(handle) end,
    function() C.file_job_cancel(handle) end
  ) --[[@as integer]]
  local size = code == 0 and tonumber(C.file_job_output_size(handle)) or 0
  return code, size > 0 and ffi.string(C.file_job_output(handle), size) or ""
end

---@param code integer
---@param verb string
---@param path string
---@param cause? string
---@return eddy.SystemError
function job.error(code, verb, path, cause) return rawset(errno.error(code, verb .. " " .. path, cause), "path", path) end

return job
