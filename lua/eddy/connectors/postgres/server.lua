-- Which server to connect to. No message here repeats the URL, since it may hold a password.
local C = require "eddy.connectors.postgres.native"
local errors = require "eddy.base.errors"
local ffi = require "ffi"

local server = {}

---Whether libpq would take part of the password for a host, a port or a database, and so quote it in an error.
---@param url string
---@return boolean
local function has_unescaped_password(url)
  local rest = url:match "^%a+://(.*)$" or ""
  return (rest:find "^[^/]*@[^/?]*@" or rest:find "^[^/]*/[^?]*@") ~= nil
end

---Raises if libpq is not installed, or cannot read the URL.
---@param what string such as "postgres:orders"
---@param given? string default: DATABASE_URL, and without that libpq's own variables
---@return string url
function server.url(what, given)
  local missing = C.postgres_load()
  if missing ~= nil then errors.raise("io", "%s: %s", what, ffi.string(missing)) end
  local url = given or os.getenv "DATABASE_URL" or ""
  if has_unescaped_password(url) or not C.postgres_is_url(url) then
    errors.raise(
      "invalid",
      "%s: %s must be like postgres://USER:PASSWORD@HOST/DATABASE, with only options that libpq knows, "
        .. "and with @, / and %% in the password written as %%40, %%2F and %%25",
      what,
      given and "url" or "DATABASE_URL"
    )
  end
  return url
end

return server
