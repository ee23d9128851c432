-- Time zones by name, and the checks of options that name a zone or a format. host/base/zone_ffi.h has the rest.
local ffi = require "ffi"
local C = require("eddy.base.host").bind "base/zone"

local zone = {}

---@alias eddy.Zone ffi.cdata* a `const struct zone *`

---@type table<string, eddy.Zone>
local loaded = {}

---@type eddy.Check gives the eddy.Zone
function zone.load(name)
  if loaded[name] then return loaded[name] end
  local found = type(name) == "string" and not name:find("\0", 1, true) and C.zone_load(name) or nil
  if found == nil then return nil, 'a time zone such as "Europe/Berlin", "UTC" or "+05:30"' end
  loaded[name] = found
  return found
end

---@type eddy.Check gives the name, which can cross to another cell
function zone.check_name(name)
  local found, expected = zone.load(name)
  return found and name, expected
end

---@type eddy.Check for a format that times are to be read with
function zone.check_format(format)
  if type(format) ~= "string" or not format:find "%%" or format:find("\0", 1, true) then
    return nil, 'a format such as "%d.%m.%Y %H:%M"'
  end
  local directive = C.zone_unreadable_directive(format)
  if directive == nil then return format end
  return nil, ("a format without %s, which cannot be read"):format(ffi.string(directive):match "^%%%A*%a?")
end

return zone
