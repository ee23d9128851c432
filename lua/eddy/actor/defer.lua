-- `eddy.defer`
local asks = require "eddy.actor.asks"
local envelopes = require "eddy.actor.envelopes"
local errors = require "eddy.base.errors"
local mail = require "eddy.runtime.mail"
local registry = require "eddy.actor.registry"
local turns = require "eddy.actor.turn"
local values = require "eddy.actor.values"

local BATCH = 32

---@class eddy.Deferral
---@field ask eddy.Ask
---@field durable eddy.DurableActor|false
---@field success fun(...: any)
---@field failure fun(err: any)

---@return eddy.Deferral
local function new_deferral()
  local self = { ask = false, durable = false, success = false, failure = false } ---@type any
  function self.success(...)
    if self.durable then return self.durable:answer(self.ask, values.keep(values.of(...)), false) end
    asks.answer(self.ask, values.of(...))
  end
  function self.failure(err)
    err = values.copy(mail.portable(errors.capture(err)))
    local has_receipt = self.ask.event and self.ask.event.receipt
    if has_receipt then return self.durable:answer(self.ask, err, true) end
    asks.fail(self.ask, err)
  end
  return self
end

-- The JIT compiles no path that makes a function, so they are made ahead, a batch at a time. Each is used once.
---@type (eddy.Deferral|false)[], integer
local unused, unused_count = {}, 0

local function make_deferrals()
  for index = 1, BATCH do
    unused[index] = new_deferral()
  end
  unused_count = BATCH
end

local function ignore() end

---Leaves the message's asker waiting past the handler's return, until one of the two functions is called.
---@return fun(...: any) success
---@return fun(err: any) failure
return function()
  local turn = turns.current()
  if not (turn and turn.envelope > 0) then
    errors.raise("invalid", "eddy.defer works only in an actor's handler for a message")
  end
  ---@cast turn -nil
  local ask = envelopes.ask(turn.envelope)
  if not ask or asks.is_tell(ask) then return ignore, ignore end
  asks.defer(ask, turn.actor)
  if unused_count == 0 then make_deferrals() end
  local deferral = unused[unused_count] --[[@as eddy.Deferral]]
  unused[unused_count], unused_count = false, unused_count - 1
  deferral.ask, deferral.durable = ask, registry.extras_of(turn.actor).durable or false
  return deferral.success, deferral.failure
end
