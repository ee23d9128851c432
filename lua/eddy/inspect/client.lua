-- What one cell keeps for one client of the control socket.
local bytes = require "eddy.base.bytes"
local cell = require "eddy.runtime.cell"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local json = require "eddy.json"
local C = require("eddy.base.host").bind "app/inspector"

local inspector = C.app_inspector(cell.app)

---@class eddy.ControlClient
---@field id integer
---@field globals? table its REPL's
---@field evaluating? eddy.Fiber
---@field on_leave? fun()
local Client = {}
Client.__index = Client

---The clients that keep state between requests.
---@type table<integer, eddy.ControlClient>
local staying = {}

---@param id integer
---@return eddy.ControlClient
function Client.of(id) return staying[id] or setmetatable({ id = id }, Client) end

---Later requests of the client's get this same object, until it leaves.
function Client:stay() staying[self.id] = self end

---@param value any
---@return any
local function as_text(value)
  if type(value) == "string" then return bytes.readable(value) end
  if type(value) ~= "table" then return value end
  local copy = {}
  for key, item in pairs(value) do
    copy[key] = as_text(item)
  end
  return next(copy) and copy or json.array()
end

---@param reply table
---@param may_drop? boolean if the client is far behind
---@return boolean sent
function Client:send(reply, may_drop)
  local line = json.encode(as_text(reply)) .. "\n"
  return C.inspector_reply(inspector, self.id, line, #line, may_drop or false)
end

---Ends what its REPL is waiting for.
function Client:cancel()
  if self.evaluating then fiber.cancel(self.evaluating, errors.bare("cancelled", "interrupted")) end
end

function Client:leave()
  staying[self.id] = nil
  self:cancel()
  if self.on_leave then self.on_leave() end
end

return Client
