-- What the store keeps of an MQTT session: its messages from their arrival until they are settled, and what it takes to
-- resume. A broker keeps few messages for a client and drops the rest, so they are taken in however slow the loop is.
--
--   "client"       the id that the broker knows
--   "filter"       the one that the session has subscribed to
--   "head"         the row and the id of the first message that is not settled
--   "tail"         those of the next to arrive
--   "list" ROW     the messages of one arrival, as host/stream/messages_ffi.h has them
--   "marks" ROW    their marks (host/connectors/mqtt_subscriber.c), for the last few thousand messages
local Deque = require "eddy.base.deque"
local errors = require "eddy.base.errors"
local store = require "eddy.store"

-- Well above what a broker has in flight to one client.
local MOST_MARK_BYTES = 8192 * 8

---@class eddy.MqttPlace
---@field row integer
---@field id number

---@class eddy.MqttSession
---@field client string
---@field series string tells its ids from those of an earlier store
---@field filter? string
---@field head eddy.MqttPlace
---@field tail eddy.MqttPlace as committed
---@field private space string
---@field private marks eddy.Deque of `{ key, text }`
---@field private mark_bytes integer
local Session = {}
Session.__index = Session

---@param kind "list"|"marks"
---@param row integer
---@return string
local function key_of(kind, row) return ("%s %015d"):format(kind, row) end

---@param text? string
---@return eddy.MqttPlace
local function place_of(text)
  local row, id = (text or "1 1"):match "(%d+) (%d+)"
  return { row = tonumber(row), id = tonumber(id) }
end

---@param place eddy.MqttPlace
---@return string
local function text_of(place) return ("%d %d"):format(place.row, place.id) end

---@return string # short and plain enough for any broker
local function random_id() return "eddy" .. require("eddy.crypto").encode(require("eddy.crypto").random(8), "hex") end

---Waits, and raises if another process has it.
---@param name string tells it from the store's other sessions
---@param client? string default: an id that is made once
---@return eddy.MqttSession
function Session.open(name, client)
  local space = "mqtt " .. name
  if not store.claim(space) then
    errors.raise("io", "another process with the same --data has the MQTT session of %s", name)
  end
  local rows = store.list(space, "client", "head")
  local self = setmetatable({
    space = space,
    series = rows.client or random_id(),
    filter = rows.filter,
    head = place_of(rows.head),
    tail = place_of(store.list(space, "tail", "tail").tail),
    marks = Deque.new(),
    mark_bytes = 0,
  }, Session)
  self.client = client or self.series
  for key, text in require "eddy.base.sorted_pairs"(store.list(space, "marks ", "marks~")) do
    self:add_marks(key, text)
  end
  if rows.client then return self end
  store.put(space, "client", self.series)
  store.commit()
  return self
end

---@package
---@param key string
---@param text string
function Session:add_marks(key, text)
  self.marks:push { key = key, text = text }
  self.mark_bytes = self.mark_bytes + #text
  while self.mark_bytes - #self.marks:peek().text >= MOST_MARK_BYTES do
    local oldest = self.marks:pop()
    self.mark_bytes = self.mark_bytes - #oldest.text
    store.put(self.space, oldest.key, nil)
  end
end

---@return string
function Session:all_marks()
  local texts = {}
  for place, entry in self.marks:each() do
    texts[place] = entry.text
  end
  return table.concat(texts)
end

---@param filter string
function Session:note_subscribed(filter)
  if filter ~= self.filter then store.put(self.space, "filter", filter) end
  self.filter = filter
end

---One at a time.
---@param list string
---@param marks string
---@param next_id number after those in the list
---@param callback fun(err?: eddy.Error) once they are synced
function Session:append(list, marks, next_id, callback)
  local row, tail = self.tail.row, { row = self.tail.row + 1, id = next_id }
  store.put(self.space, key_of("list", row), list)
  store.put(self.space, "tail", text_of(tail))
  if marks ~= "" then
    store.put(self.space, key_of("marks", row), marks)
    self:add_marks(key_of("marks", row), marks)
  end
  store.when_committed(function(err)
    self.tail = err and self.tail or tail
    callback(err)
  end)
end

---Waits.
---@param first integer
---@param count integer
---@return string[] lists of those rows
function Session:read(first, count)
  local found, lists = store.list(self.space, key_of("list", first), key_of("list", first + count - 1)), {}
  for place = 1, count do
    lists[place] = found[key_of("list", first + place - 1)]
      or errors.raise("io", "the store has lost some messages of the MQTT session")
  end
  return lists
end

---Forgets the messages before that place. Waits.
---@param head eddy.MqttPlace
function Session:pass(head)
  for row = self.head.row, head.row - 1 do
    store.put(self.space, key_of("list", row), nil)
  end
  self.head = head
  store.put(self.space, "head", text_of(head))
  store.commit()
end

return Session
