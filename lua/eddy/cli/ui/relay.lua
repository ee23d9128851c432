-- Carries the page's requests to the host's control socket. Replies do not name their requests, so each connection has
-- one request at a time.
local Link = require "eddy.cli.console.link"
local Stream = require "eddy.net.stream"
local errors = require "eddy.base.errors"
local flow = require "eddy.flow"
local json = require "eddy.json"
local lifecycle = require "eddy.runtime.lifecycle"
local wait = require "eddy.runtime.wait"
local C = require("eddy.base.host").bind "app/control_socket"

local ANSWER_LIMIT_MS, RENEW_EVERY_MS, EVERY_CELL = 30000, 500, -1

---@alias eddy.HostDescription { pid: integer, app: string, folder?: string }

---@class eddy.Relay
---@field private host eddy.HostDescription
---@field private idle eddy.Stream[]
local Relay = {}
Relay.__index = Relay

---@param host eddy.HostDescription
---@return eddy.Relay
function Relay.new(host) return setmetatable({ host = host, idle = {} }, Relay) end

---@param pid integer
---@return eddy.Stream?
local function dial(pid)
  local descriptor = C.control_socket_dial(pid)
  return descriptor >= 0 and Stream.new(descriptor, "service", ANSWER_LIMIT_MS) or nil
end

---Closes the stream if it raises.
---@param stream eddy.Stream
---@param request table
---@return string reply
local function exchange(stream, request)
  local ok, reply = pcall(function()
    stream:write(json.encode(request) .. "\n")
    return stream:read_line() or errors.raise("io", "the host has ended")
  end)
  if ok then return reply end
  stream:close()
  error(reply)
end

---Once the host has ended, the only one that runs the same app in the same folder takes its place.
---@private
---@return eddy.Stream
function Relay:connect()
  local stream, alike = dial(self.host.pid), {}
  if stream then return stream end
  for _, pid in ipairs(Link.running_hosts()) do
    local other = dial(pid)
    local host = other and json.decode(exchange(other, { op = "host" }))
    if other then other:close() end
    if host and host.app == self.host.app and host.folder == self.host.folder then alike[#alike + 1] = host end
  end
  if #alike == 1 then self.host = alike[1] end
  return dial(self.host.pid) or errors.raise("io", "the host has ended")
end

---Raises `timeout` if the host does not answer, and another error if it has ended.
---@param request table
---@return string reply as JSON
function Relay:ask(request)
  local stream = table.remove(self.idle) or self:connect()
  local reply = exchange(stream, request)
  self.idle[#self.idle + 1] = stream
  return reply
end

---Writes a trace's lines until the page, the host or this process ends.
---@param name any
---@param write fun(text: string)
function Relay:trace(name, write)
  local stream = self:connect()
  local function renew()
    while not lifecycle.reached.drain do
      stream:write(json.encode { op = "trace", cell = EVERY_CELL, name = name } .. "\n")
      wait.sleep(RENEW_EVERY_MS, "a trace")
    end
  end
  local function copy()
    for text in function() return stream:read() end do
      write(text)
    end
  end
  pcall(flow.race, { renew, copy })
  stream:close()
end

return Relay
