-- `queue:NAME` as a destination. Every store is synced.
local fiber = require "eddy.runtime.fiber"
local options = require "eddy.base.options"
local queue = require "eddy.store.queue"
local store = require "eddy.store"
local C = require("eddy.base.host").bind()

local LONGEST_ID = 1024

local WRITE_OPTIONS = {
  delay = options.duration,
  -- As with keys, an integer and the string of its digits are the same.
  id = function(value)
    local is_integer = type(value) == "number" and value == math.floor(value) and math.abs(value) <= 2 ^ 53
    local id = is_integer and ("%d"):format(value)
      or options.name(value)
      or require("eddy.base.integer_text").digits(value)
    return id and #id <= LONGEST_ID and id or nil, ("an integer, or a string of 1 to %d bytes"):format(LONGEST_ID)
  end,
}

---@param write { waiter: eddy.Fiber|false }
local function abandon(write) write.waiter = false end

---@param name string
---@param line string
---@param given { delay?: number, id?: string }
local function write_with(name, line, given)
  local write, now, id = { waiter = fiber.prepare "eddy.write" }, queue.now(), given.id
  local due_ms = (given.delay or 0) > 0 and now + math.ceil(given.delay) or 0
  C.store_push_with(store.changes(), name, now, line, #line, due_ms, id, id and #id or 0)
  store.when_committed(function(err)
    queue.announce_push(name)
    if write.waiter and err then return fiber.fail(write.waiter, err) end
    if write.waiter then fiber.wake(write.waiter) end
  end)
  fiber.suspend(write.waiter, abandon, write)
end

---@param name string
---@param given? table
---@return eddy.Target
local function new(name, given)
  local address = queue.address(name)
  options.check(address, given, {})
  local destination = {
    store = function(_, buffer)
      if #buffer > 0 then C.store_push(store.changes(), name, queue.now(), buffer:ref()) end
      buffer:reset()
      store.commit()
      queue.announce_push(name)
    end,
  }
  return {
    name = address,
    open = function() return destination end,
    write_options = WRITE_OPTIONS,
    write_with = function(_, line, checked) write_with(name, line, checked) end,
  }
end

return { new = new }
