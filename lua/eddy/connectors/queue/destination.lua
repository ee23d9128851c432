-- `queue:NAME` as a destination. Every store is synced.
local clock = require "eddy.runtime.clock"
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
  local write, now, id = { waiter = fiber.prepare "eddy.write" }, clock.epoch(), given.id
  local due_ms = (given.delay or 0) > 0 and now + math.ceil(given.delay) or 0
  C.store_push_with(store.changes(), name, now, line, #line, due_ms, id, id and #id or 0)
  store.when_committed(function(err)
    queue.announce_push(name)
    if write.waiter and err then return fiber.fail(write.waiter, err) end
    if write.waiter then fiber.wake(write.waiter) end
  end)
  fiber.suspend(write.waiter, abandon, write)
end

---A queue holds only JSON, so a message in another format is stored as a string.
---@param encoder eddy.Encoder
---@param line string JSON, with its newline
---@return string? line
---@return eddy.Error? refusal
local function encode(encoder, line)
  local text, refusal = encoder:message(line:sub(1, -2))
  return text and require("eddy.json").encode(text) .. "\n", refusal
end

---@param encoder eddy.Encoder
---@param buffer string.buffer whose lines are replaced
---@return eddy.Refusal[]
local function encode_all(encoder, buffer)
  local refusals = {}
  for start, line in buffer:get():gmatch "()(.-\n)" do
    local encoded, err = encode(encoder, line)
    if encoded then buffer:put(encoded) end
    if err then refusals[#refusals + 1] = { offset = start - 1, line = line:sub(1, -2), err = err } end
  end
  return refusals
end

---@param name string
---@param given? table
---@return eddy.Target
local function new(name, given)
  local address = queue.address(name)
  local Encoder = next(given or {}) and require "eddy.format.encoder"
  local encoder = Encoder and Encoder.new(address, options.check(address, given, Encoder.OPTIONS))
  encoder = encoder and not encoder.is_plain and encoder or nil
  local destination = {
    may_refuse = encoder and encoder.may_refuse,
    store = function(_, buffer)
      local refusals = encoder and encode_all(encoder, buffer)
      if #buffer > 0 then C.store_push(store.changes(), name, clock.epoch(), buffer:ref()) end
      buffer:reset()
      store.commit()
      queue.announce_push(name)
      return refusals
    end,
  }
  return {
    name = address .. (encoder and encoder.name or ""),
    open = function() return destination end,
    write_options = WRITE_OPTIONS,
    write_with = function(_, line, checked)
      if not encoder then return write_with(name, line, checked) end
      local encoded, err = encode(encoder, line)
      write_with(name, encoded or error(err), checked)
    end,
  }
end

return { new = new }
