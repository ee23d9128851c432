-- The way from Lua to the host's C functions. Each `*_ffi.h` header is read by the C compiler and by the FFI alike.
local ffi = require "ffi"

local host = {}

---A file other than a Lua module that was compiled into the binary.
---@param path string its path in the source tree
---@return string
function host.embedded(path) return (require(path)) end

---@type table<string, boolean>
local bound = {}

---Declares `host/NAME_ffi.h` for each name, once.
---@param ... string such as "cell/cell"
---@return any C the namespace that holds the functions and constants
function host.bind(...)
  for _, name in ipairs { ... } do
    if not bound[name] then
      bound[name] = true
      ffi.cdef(host.embedded("host/" .. name .. "_ffi.h"))
    end
  end
  return ffi.C
end

ffi.cdef "const char *strerror(int code); void free(void *block);"

---@param code integer an errno
---@return string
function host.strerror(code) return ffi.string(ffi.C.strerror(code)) end

return host
