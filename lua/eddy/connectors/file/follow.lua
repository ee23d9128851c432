-- A followed file or glob as a source.
local Keepalive = require "eddy.runtime.keepalive"
local Path = require "eddy.connectors.file.followed_path"
local contract = require "eddy.stream.contract"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local json = require "eddy.json"
local store = require "eddy.store"

local BATCHES_AHEAD = 16

---What the reader drives: one path, or all that a glob matches.
---@class eddy.Followed
---@field begin fun(self: any, rows: table<string, table>) gets the loop's stored positions, by absolute path
---@field is_reading fun(self: any): boolean whether a follower has yet to reach the end of its file
---@field is_over fun(self: any): boolean
---@field close fun(self: any)

---@param path string
---@param settings eddy.FollowSettings
---@param from_end boolean
---@return eddy.Followed
local function follow_one(path, settings, from_end)
  local followed = Path.new(path, settings)
  settings.intake.finish()
  return {
    begin = function(_, rows)
      local row = rows[Path.absolute(path)]
      if row then followed:restore(row) end
      followed:start(from_end)
    end,
    is_reading = function() return followed:is_reading() end,
    is_over = function() return followed.is_ended end,
    close = function() followed:close() end,
  }
end

---Waits for the store.
---@param path string
---@param loop string
---@return table<string, table> rows
local function claim_positions(path, loop)
  -- Each of two processes would move the offset past lines that the other has not had.
  if not store.claim(("%s %s %s"):format(Path.SPACE, loop, Path.absolute(path))) then
    local text = 'cannot follow %s: another process does, in a loop "%s" too; give each its own --data or loop name'
    error(errors.bare("io", text:format(path, loop)))
  end
  local rows = {}
  for key, value in pairs(store.list(Path.SPACE, loop .. "\0", loop .. "\1")) do
    rows[key:sub(#loop + 2)] = json.decode(value)
  end
  return rows
end

---@param path string
---@param given { format?: "json"|"text", start?: "beginning"|"end" }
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
  local settings = { intake = intake, format = given, batches_ahead = BATCHES_AHEAD, on_change = on_change }
  followed = follow_one(path, settings, given.start == "end")
  fiber.spawn_internal(function()
    local ok, err = xpcall(function()
      local rows = claim_positions(path, intake.name)
      if not is_closed then followed:begin(rows) end
    end, errors.capture)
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
---@param given { format?: "json"|"text", start?: "beginning"|"end" } already checked
---@return eddy.Source
local function new(path, given)
  if path == "-" then errors.raise("invalid", "standard input cannot be followed; it is read until it ends") end
  return contract.source {
    name = path,
    path = path,
    durable = true,
    live = true,
    open = function(_, intake) return open(path, given, intake) end,
  }
end

return { new = new }
