-- A followed file or glob as a source.
local Keepalive = require "eddy.runtime.keepalive"
local contract = require "eddy.stream.contract"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local glob = require "eddy.connectors.file.glob"

---What the reader drives: one path, or all that a glob matches.
---@class eddy.Followed
---@field begin fun(self: any, from_end: boolean) waits for the store, and may raise
---@field is_reading fun(self: any): boolean whether the loop has to wait for a follower
---@field is_over fun(self: any): boolean
---@field close fun(self: any)

---@param path string
---@param given eddy.FileOptions
---@param intake eddy.Intake
---@return eddy.Reader
local function open(path, given, intake)
  local reading, waiting = Keepalive.new "io", Keepalive.new "service"
  local followed, is_paused, is_closed
  local function on_change()
    local is_active = not is_paused and not followed:is_over()
    reading:set(is_active and followed:is_reading())
    waiting:set(is_active)
  end
  local is_glob = glob.is_pattern(path) or path:sub(-1) == "/"
  local class = require(is_glob and "eddy.connectors.file.followed_glob" or "eddy.connectors.file.followed_path")
  followed = class.new(path, { intake = intake, format = given, on_change = on_change })
  fiber.spawn_internal(function()
    local ok, err = xpcall(followed.begin, errors.capture, followed, given.start == "end")
    if ok then return on_change() end
    intake.fail(errors.capture(err))
    followed:close()
  end)
  local function set_paused(paused)
    is_paused = paused or is_closed
    on_change()
  end
  return {
    pause = function() set_paused(true) end,
    resume = function() set_paused(false) end,
    close = function()
      is_closed = true
      followed:close()
      set_paused(true)
    end,
  }
end

---@param path string
---@param given eddy.FileOptions already checked
---@return eddy.Source
local function new(path, given)
  if path == "-" then errors.raise("invalid", "standard input cannot be followed; it is read until it ends") end
  return contract.source {
    name = path,
    reads_file = function(other) return glob.includes(path, other) end,
    durable = true,
    live = true,
    open = function(_, intake) return open(path, given, intake) end,
  }
end

return { new = new }
