-- What a router (eddy.actor.router) may do with this process's actors. None of these functions asks the router again.
local asks = require "eddy.actor.asks"
local activation = require "eddy.actor.activation"
local errors = require "eddy.base.errors"
local future = require "eddy.runtime.future"
local life = require "eddy.actor.life"
local sending = require "eddy.actor.send"
local registry = require "eddy.actor.registry"
local runner = require "eddy.actor.runner"

-- An event does not wait for ever on a process that has died with its `tell`.
local LONGEST_TELL_MS = 300000

local routing = {
  declare_helper = require("eddy.actor.behaviour").declare_helper,
  dead_letter = require("eddy.actor.dead_letters").add,
  running_actor = require("eddy.actor.turn").actor,
  is_alive = activation.is_alive,
  stop = life.stop,
  kill = life.kill,
  watch = life.watch,
  join = require("eddy.actor.methods").join_here,
  ---Sends "terminated" to a watcher.
  ---@type fun(watcher: eddy.Ref, ended: eddy.Ref, reason: string)
  notify = life.notify,
}

---@param ref eddy.Ref
---@return boolean is_routed false unless it is a user's actor by key
---@return any key
---@return boolean is_durable
function routing.key_of(ref)
  local behaviour, key = activation.behaviour_and_key(ref)
  if not behaviour or behaviour.declared.is_helper then return false, nil, false end
  return true, key, behaviour.declared.durable == true
end

---@return eddy.Ref[] # the live actors of this cell
function routing.local_actors()
  local found = {}
  for _, ref in ipairs(registry.refs) do
    found[#found + 1] = ref or nil
  end
  return found
end

---Puts a message in its actor's mailbox. It may wait for space.
---@param ref eddy.Ref
---@param sender? eddy.Ref
---@param ask? eddy.Ask
---@param ... any the count and the values, as eddy.actor.values holds them
function routing.deliver(ref, sender, ask, ...)
  local ok, outcome = xpcall(sending.send_locally, errors.capture, ref, sender, ask, ...)
  if not ok and not ask then error(outcome) end
  if ok and outcome then runner.wake() end
  if ask and not ok then asks.fail(ask, errors.capture(outcome)) end
  if ask then asks.arm(ask) end
end

---Starts the ask's timeout, and lets the router keep it until `asks.answer` or `asks.fail`.
---@param ask eddy.Ask
---@return any terms a message value, for `import_ask` in the other process
function routing.export_ask(ask)
  local tag, timeout_ms = ask.event, ask.timeout_ms
  if tag and tag.is_tell then ask.timeout_ms = LONGEST_TELL_MS end
  ask.shared = true
  asks.arm(ask)
  return tag and { timeout_ms, tag.is_tell, tag.stream, tag.position, tag.id } or timeout_ms
end

---@param ref eddy.Ref
---@param terms any from `export_ask`
---@return eddy.Ask # for `deliver`
---@return eddy.Future # its outcome
function routing.import_ask(ref, terms)
  local ask, outcome = asks.new("ask", ref, terms), future.pending()
  if type(terms) == "table" then
    ask.timeout_ms, ask.event = terms[1], { is_tell = terms[2], stream = terms[3], position = terms[4], id = terms[5] }
  end
  ask.future = outcome
  return ask, outcome
end

---@param ask? eddy.Ask
---@return integer? partition the one that holds the stored timer which sends this ask, if one does
---@return boolean? is_closed that partition has left this process, and its next owner will send the message
function routing.timer_of(ask)
  local timer = ask and ask.timer
  if timer then return timer.buffer.number, timer.buffer.failure ~= false end
end

---On the main cell.
---@param text string what another process has given to its router's `broadcast`
function routing.receive_broadcast(text)
  require("eddy.actor.durable.settlements").forget(require("eddy.value.message").from_string(text))
end

return routing
