-- Carries the calls of channels to the subscribers and feeds of other processes, through a stream. On the main cell.
--
--   a message = the sender's link, a serial, then { count, channel, method, arguments... } for each call
--
-- Each message has a checksum (eddy.cluster.checksum).
local Deque = require "eddy.base.deque"
local GroupCommit = require "eddy.runtime.group_commit"
local JetStream = require "eddy.connectors.nats.jetstream"
local checksum = require "eddy.cluster.checksum"
local clock = require "eddy.runtime.clock"
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local guard = require "eddy.runtime.guard"
local lifecycle = require "eddy.runtime.lifecycle"
local message = require "eddy.value.message"
local new_buffer = require("string.buffer").new
local packing = require "eddy.cluster.packing"
local settings = require "eddy.cluster.settings"
local streams = require "eddy.connectors.nats.streams"
local wait = require "eddy.runtime.wait"
local work = require("eddy.runtime.service").work

local STREAM, SUBJECT, NEWS = settings.calls.stream, settings.calls.prefix .. "all", settings.live_prefix .. "calls"
local KEPT_NS, MOST_QUEUED_BYTES, POLL_MS, WINDOW = 10 * 60 * 1e9, 4 * 1024 * 1024, 1000, 8

local remote_calls = {}

local queue, queued_bytes, changed = Deque.new(), 0, wait.signal()
---@type eddy.JetStream, eddy.JetStream
local reads, writes
---The last sequence that this process has read; nil until it has joined.
---@type integer?
local cursor
---When that message was stored, and the link's `interruptions` when the cursor was last known to be right.
local cursor_time, verified = 0, 0
---The serial of this process's last message, and of the last from each other process.
---@type integer, table<string, integer>
local last_serial, serials = 0, {}

---@param run function
local function run_or_abort(run)
  local ok, err = xpcall(run, errors.capture)
  if not ok then lifecycle.abort("channels cannot reach the cluster", errors.capture(err)) end
end

---@param name string
---@param method string
---@param ... any
local function deliver(name, method, ...)
  local channel = declarations.find("channel", name)
  -- During a deploy, another process may have other code.
  if not channel or not channel.methods[method] then return end
  channel.methods[method]:check(...)
  for _, tap in ipairs(channel.taps) do
    if tap ~= remote_calls.tap then tap:tell(name, method, ...) end
  end
  for _, subscriber in ipairs(channel.answers and {} or channel.subscribers) do
    subscriber.ref:tell(method, ...)
  end
end

---@param stored eddy.StoredMessage
local function receive(stored)
  if stored.sequence > cursor + 1 then
    require("eddy.runtime.log").error "this process was out of touch for too long: its subscribers have missed calls"
  end
  cursor, cursor_time = stored.sequence, math.max(cursor_time, stored.time)
  local content = checksum.open(stored)
  if not content then
    return require("eddy.runtime.report").error("calls were skipped", checksum.damage(STREAM, stored))
  end
  local calls = new_buffer():set(content)
  local from, serial = calls:decode(), calls:decode()
  if from == reads.link.id or serial <= (serials[from] or 0) then return end
  serials[from] = serial
  while #calls > 0 do
    local call = message.unpack(calls)
    guard.call("a call from another process was not delivered", deliver, unpack(call, 2, call[1] + 1))
  end
end

---A server that has crashed may give its last sequences out again.
local function verify_cursor()
  verified = reads.link.interruptions
  local last = math.min(cursor --[[@as integer]], reads:info("STREAM.INFO." .. STREAM).state.last_seq)
  cursor = (reads:find_first_after(STREAM, SUBJECT, cursor_time, last) or last + 1) - 1
end

local function read_all()
  while not lifecycle.reached.drain and not lifecycle.reached.stop do
    if verified ~= reads.link.interruptions then verify_cursor() end
    local messages, is_all = reads:read(STREAM, SUBJECT, cursor --[[@as integer]], WINDOW)
    local is_verified = verified == reads.link.interruptions
    for _, stored in ipairs(is_verified and messages or {}) do
      receive(stored)
    end
    if is_all and is_verified then return end
  end
end

local reading = GroupCommit.new(run_or_abort, read_all)

---The news that a call was stored may be lost.
local function poll()
  reading:request()
  clock.alarm(POLL_MS, poll, nil, true)
end

local function send_all()
  while not cursor do
    changed:wait "joining the cluster"
  end
  while queue.count > 0 do
    last_serial = last_serial + 1
    local body = new_buffer():encode(writes.link.id):encode(last_serial)
    for _, call in ipairs(packing.take_batch(queue)) do
      body, queued_bytes = body:put(call.packed), queued_bytes - #call.packed
    end
    changed:notify()
    writes:send { subject = SUBJECT, body = checksum.seal(body:tostring()) }
    writes.link:publish(NEWS, "")
  end
end

local sending = GroupCommit.new(run_or_abort, send_all)

---The handler of the actor that taps every channel.
---@param ... any the channel's name, the method's, and the arguments
function remote_calls.send(_, ...)
  local packed = packing.pack { select("#", ...), ... }
  while queued_bytes >= MOST_QUEUED_BYTES do
    changed:wait "a call to other processes"
  end
  queue:push { packed = packed }
  queued_bytes = queued_bytes + #packed
  sending:request()
end

---Calling it again does nothing.
function remote_calls.launch()
  if reads then return end
  reads = JetStream.new(settings.url, "the cluster's channels", "drain")
  writes = JetStream.new(settings.url, reads.name, "release", { outage = reads.outage })
  work(run_or_abort, function()
    streams.make(reads, { name = STREAM, subjects = { SUBJECT }, max_age = KEPT_NS })
    reads.link:subscribe(NEWS, function()
      if cursor then reading:request() end
    end)
    local state = reads:info("STREAM.INFO." .. STREAM).state
    cursor, cursor_time, verified = state.last_seq, JetStream.read_time(state.last_ts), reads.link.interruptions
    require("eddy.runtime.log").info(("cluster %s carries this process's channels"):format(settings.app))
    changed:notify()
    poll()
  end)
end

return remote_calls
