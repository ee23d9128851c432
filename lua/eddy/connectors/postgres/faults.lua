-- PostgreSQL's errors as eddy's, and which of them may pass. The codes are those of Appendix A of its manual.
local C = require "eddy.connectors.postgres.native"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local secrets = require "eddy.base.secrets"

local faults = {}

---@class eddy.PostgresError: eddy.Error its `kind` is "io" if it may pass, and else "invalid" or "failed"
---@field sqlstate? string
---@field detail? string
---@field hint? string
---@field constraint? string
---@field column? string
---@field is_raised? boolean by a RAISE in PL/pgSQL, whose author chose the code

---By class or by code: the connection, a conflict between transactions, resources, an operator, the system, a lock
---that timed out, and a server that has become a standby.
local PASSING =
  { ["08"] = true, ["40"] = true, ["53"] = true, ["57"] = true, ["58"] = true, ["55P03"] = true, ["25006"] = true }
---As by the server's `statement_timeout`, which a slow query would meet each time.
local QUERY_CANCELED = "57014"

---@param err eddy.PostgresError
---@param codes table<string, boolean> classes and whole codes
---@return boolean
function faults.is_among(err, codes)
  local sqlstate = err.sqlstate or ""
  return codes[sqlstate] or codes[sqlstate:sub(1, 2)] or false
end

---@param pointer ffi.cdata*
---@return string?
local function text_at(pointer) return pointer ~= nil and ffi.string(pointer) or nil end

---@param text string
---@return string
local function one_line(text) return (text:gsub("%s*\n%s*", " "):gsub("%s+$", "")) end

---@param what string
---@param reply any `struct postgres_reply *` of a request that has failed
---@return eddy.PostgresError
function faults.of_reply(what, reply)
  local sqlstate, detail = text_at(reply.sqlstate), text_at(reply.detail)
  local message = (text_at(reply.message) or ""):gsub("\n\tThis probably means.*", "")
  local err = errors.new(
    "failed",
    ("%s: %s%s%s"):format(
      what,
      message ~= "" and one_line(message) or "the connection was lost",
      sqlstate and " (SQLSTATE " .. sqlstate .. ")" or "",
      detail and ": " .. one_line(detail) or ""
    )
  ) --[[@as eddy.PostgresError]]
  err.sqlstate, err.detail, err.hint = sqlstate, detail, text_at(reply.hint)
  err.constraint, err.column = text_at(reply.constraint), text_at(reply.column)
  err.is_raised = text_at(reply.routine) == "exec_stmt_raise" or nil
  if faults.is_among(err, PASSING) or not sqlstate and reply.is_lost then err.kind = "io" end
  if err.kind == "io" and sqlstate ~= QUERY_CANCELED then err.passing = "fault" end
  return err
end

---libpq gives only text for a failure of its own. These say that the settings do not suit the server.
local MISMATCHES = { "no password supplied", "certificate", "does not support SSL", "private key" }

---@param message string
---@return boolean
local function is_unreachable(message)
  for _, words in ipairs(MISMATCHES) do
    if message:find(words, 1, true) then return false end
  end
  return (message:find "^connection to server" or message:find "^could not") ~= nil
end

---@param what string
---@param handle any `struct postgres_connection *` that could not connect
---@return eddy.PostgresError
function faults.of_connecting(what, handle)
  local message = ffi.string(C.postgres_reply_of(handle).message)
  -- With several hosts there is a message for each. A verbose one has its code after the severity.
  local sqlstate = message:match ":  (%d[%d%u][%d%u][%d%u][%d%u]): "
  local shown = message:gsub("\nLOCATION:[^\n]*", ""):gsub("\n\tIs the server running[^\n]*", "")
  secrets.add(text_at(C.postgres_password(handle)))
  shown = secrets.hide(one_line(sqlstate and shown:gsub(":  " .. sqlstate .. ":", ":") or shown))
  if sqlstate then shown = ("%s (SQLSTATE %s)"):format(shown, sqlstate) end
  local err = errors.bare("invalid", what .. ": " .. shown) --[[@as eddy.PostgresError]]
  err.sqlstate = sqlstate
  if faults.is_among(err, PASSING) or not sqlstate and is_unreachable(message) then err.kind = "io" end
  return err
end

---The message without its subject, for the log of an outage, which names that itself.
---@param what string
---@param err eddy.Error
---@return string
function faults.cause(what, err) return err.message:sub(#what + #": " + 1) end

return faults
