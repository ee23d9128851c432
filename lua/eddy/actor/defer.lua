-- `eddy.defer`
local asks = require "eddy.actor.asks"
local closure_stock = require "eddy.base.closure_stock"
local envelopes = require "eddy.actor.envelopes"
local errors = require "eddy.base.errors"
local mail = require "eddy.runtime.mail"
local registry = require "eddy.actor.registry"
local turns = require "eddy.actor.turn"
local values = require "eddy.actor.values"

---@class eddy.Deferral
---@field ask eddy.Ask
---@field durable eddy.DurableActor|false
---@field success fun(...: any)
---@field failure fun(err: any)

---@return eddy.Deferral
local function new_deferral()
  local fields = { ask = false, durable = false, success = false, failure = false }
  local self = fields --[[@as eddy.Deferral]]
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

local take_deferral = closure_stock(new_deferral)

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
  local deferral = take_deferral()
  deferral.ask, deferral.durable = ask, registry.extras_of(turn.actor).durable or false
  return deferral.success, deferral.failure
end
