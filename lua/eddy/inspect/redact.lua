-- Keeps secrets out of what the inspector and a trace show. A connector tells only its own cell of a secret, and the
-- app tells nobody, so the environment's secrets are also found here, by the names of their variables.
local ffi = require "ffi"
local json = require "eddy.json"
local secrets = require "eddy.base.secrets"

local NAME_ENDINGS = { "PASSWORD", "PASSWD", "_PASS", "SECRET", "TOKEN", "_KEY", "CREDENTIALS", "_PEM" }
-- A shorter value is more likely a setting, such as SORT_KEY=id, and hiding it would spoil all that is shown.
local SHORTEST = 6

local found = secrets.new()

---@param secret? string
local function add(secret)
  if not secret or #secret < SHORTEST then return end
  found.add(secret)
  local is_text, quoted = pcall(json.encode, secret)
  if is_text then found.add(quoted:sub(2, -2)) end
end

ffi.cdef 'extern char **eddy_environment asm("environ");'
local environment, index = (ffi.C --[[@as any]]).eddy_environment, 0
while environment[index] ~= nil do
  local name, value = ffi.string(environment[index]):match "^([^=]*)=?(.*)$"
  for _, ending in ipairs(NAME_ENDINGS) do
    if name:upper():sub(-#ending) == ending then add(value) end
  end
  local password = value:match "^%a[%w+]*://[^:/]*:(.*)@"
  add(password)
  add(password and (password:gsub("%%(%x%x)", function(hex) return string.char(tonumber(hex, 16)) end)))
  add(value:match "AccountKey=([^;]*)")
  add(value:match "SharedAccessSignature=([^;]*)")
  index = index + 1
end

---@param text string
---@return string # with "***" for each secret
return function(text) return secrets.hide(found.hide(text)) end
