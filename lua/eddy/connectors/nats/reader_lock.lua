-- Lets one process at a time read a consumer in order. The holder listens on a subject that no stream stores.
--
-- Another process asks there, and takes the lock if nobody listens, or if the holder stays silent. So the lock passes
-- as soon as the holder's connection closes. If two ever hold it, each hears the other and the earlier one gives way.
-- Until then both read, which repeats events and loses none.
local clock = require "eddy.runtime.clock"

local ANNOUNCE_MS, LONGEST_SILENCE_MS = 1000, 5000
-- After an interruption, the holder gets this long to connect again.
local RECONNECT_MS = 1500

---@class eddy.ReaderLock
---@field claim string|false set while this process holds it; a later claim sorts after an earlier one
---@field private link eddy.NatsLink
---@field private subject string
---@field private silence_ms number
---@field private unsubscribe fun()
---@field private alarm eddy.Alarm
---@field private last_claim string the latest that it has heard of
---@field private heard_at number|false when the holder last answered, or the servers were last interrupted
---@field private interruptions integer the link's, at that time
---@field private free_from number
local ReaderLock = {}
ReaderLock.__index = ReaderLock

---@param link eddy.NatsLink
---@param name string one token of a subject
---@param lease_ms number
---@return eddy.ReaderLock
function ReaderLock.new(link, name, lease_ms)
  return setmetatable({
    link = link,
    subject = "_INBOX.eddy.readers." .. name,
    silence_ms = math.min(lease_ms, LONGEST_SILENCE_MS),
    claim = false,
    last_claim = "",
    heard_at = false,
    free_from = 0,
  }, ReaderLock)
end

---@private
function ReaderLock:announce()
  self.link:publish(self.subject, self.claim --[[@as string]])
  self.alarm = clock.alarm(ANNOUNCE_MS, self.announce, self, true)
end

---@private
---@param body string another holder's claim, or empty for a question
---@param reply string
function ReaderLock:hear(body, reply)
  local claim = self.claim --[[@as string]]
  if body > claim then
    self.last_claim = body
    self:release()
  elseif body ~= claim then
    self.link:publish(reply ~= "" and reply or self.subject, claim)
  end
end

---One try, with the link connected.
---@return boolean is_held
function ReaderLock:try_acquire()
  if self.claim then return true end
  local link, question = self.link, { subject = self.subject, body = "" }
  link:exchange { question }
  local now = clock.real()
  if question.answer or not self.heard_at or self.interruptions ~= link.interruptions then
    self.free_from = not question.answer and self.last_claim ~= "" and now + RECONNECT_MS or 0
    self.heard_at, self.interruptions, self.last_claim = now, link.interruptions, question.answer or self.last_claim
  end
  if question.answer or now < (question.has_no_responder and self.free_from or self.heard_at + self.silence_ms) then
    return false
  end
  -- The machines' clocks may differ, so a claim is made later than the one that it replaces.
  local time = math.max(clock.now(), (tonumber(self.last_claim:match "^%d+") or 0) + 1)
  self.claim = ("%016d %s"):format(time, link:unique())
  self.unsubscribe = link:subscribe(self.subject, function(body, _, reply) self:hear(body, reply) end)
  self:announce()
  return true
end

function ReaderLock:release()
  if not self.claim then return end
  self.claim, self.heard_at = false, false
  self.unsubscribe()
  clock.clear(self.alarm)
end

return ReaderLock
