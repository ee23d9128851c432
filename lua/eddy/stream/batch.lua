-- A batch is packed events from one input, with their positions: the unit of reading, of dealing work to a cell and of
-- acknowledging. Events are known by their index, from 0. The memory is released once each is settled or abandoned.
local contract = require "eddy.stream.contract"
local encoder = require "eddy.json.encoder"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local message = require "eddy.value.message"
local native = require("eddy.value.codec").native
local new_table = require "table.new"
local C = require("eddy.base.host").bind "stream/batch"

-- Tables are built several at a time, because compiled code cannot call the builder. Building more than this would
-- push them out of the processor's cache.
local BUILT_AT_ONCE, BUILT_BYTES_AT_ONCE = 128, 32 * 1024
-- Only so large an event needs a block that the memory limit may refuse.
local LARGE_BYTES = 128 * 1024

---What a connector knows of a batch's events besides their bytes.
---@class eddy.BatchFacts
---@field source? string the name in failure records and `eddy.event`; default: the input's
---@field unit? string what an id counts in messages, such as "line"; default "event"
---@field ids? any[] by index + 1, where ids are not numbers; else an id is the event's `line`
---@field attempt? integer the number of this delivery; default 1
---@field defaults? table for unset options, in place of the input's
---@field spent? eddy.Error its events fail with this, without being run
---@field runs_alone? boolean the input wants to be told when the user's code has ended
---@field series? string changes when positions start again
---@field has_fractions? boolean its positions need not be whole numbers
---@field received? number|number[] when the source got them, in epoch milliseconds; a list goes by index + 1
---@field details? fun(batch: eddy.Batch, index: integer): table `key`, `headers`, `topic` and `partition`
---@field record_raw? boolean a failure's record has the event's own bytes
---@field each? string the path of the array in a message that its events are from
---@field mark? fun(batch: eddy.Batch, index: integer): number tells an event from the source's others
---@field may_repeat? boolean this run may have had some of its events before, though it is their first attempt
---@field has_no_text? boolean its events were Lua values, so only a broken one has a `raw`
---@field upstream? eddy.Upstream the one of its input's `upstreams` that its events are from
---@field payload? any the connector's own

---@class eddy.Batch: eddy.BatchFacts
---@field input eddy.Input
---@field source string
---@field attempt integer
---@field loop? string the name of the loop that takes its events
---@field count integer
---@field taken integer the index of the first event that has not been taken
---@field handle any `struct batch *`; false once it is released
---@field events any `struct batch_event *`
---@field private unsettled integer
---@field private selection any the `struct selection *` that was applied last; false at first
---@field private built any[]|false the values of the events from `built_from` up to `built_to`
---@field private built_names eddy.UsedFields|false the only fields that those are sure to have
---@field private built_from integer
---@field private built_to integer
local Batch = {}
Batch.__index = Batch

local NO_FACTS = {}
local size_out = ffi.new "size_t[1]"

local REPAIRED = "has bytes that are not valid text, which read as U+FFFD; if it is not UTF-8, set the encoding option"
---@type table<string, true>
local given_warnings = {}

---Each warning is given once, since the files of a folder tend to be alike.
---@param batch eddy.Batch
---@param line number
---@param warning string
local function warn(batch, line, warning)
  if given_warnings[warning] then return end
  given_warnings[warning] = true
  local name = batch.source == "-" and "standard input" or batch.source
  local place = batch.unit == "line" and contract.place(batch.source, "line", line) or "a line of " .. name
  require("eddy.log").warn(place .. " " .. warning)
end

---@param batch eddy.Batch
local function warn_of_rows(batch)
  for line, warning in ffi.string(batch.handle.warnings):gmatch "(%d+) ([^\n]+)" do
    warn(batch, tonumber(line) or 0, warning)
  end
end

---@param input eddy.Input
---@param handle any `struct batch *`, whose reference it takes over
---@param facts? eddy.BatchFacts
---@return eddy.Batch
function Batch.new(input, handle, facts)
  facts = facts or NO_FACTS
  local self = setmetatable({
    input = input,
    handle = handle,
    events = handle.events,
    count = handle.count,
    taken = 0,
    unsettled = handle.count,
    loop = false,
    selection = false,
    built = false,
    built_names = false,
    built_from = 0,
    built_to = 0,
    source = facts.source or input.name,
    attempt = facts.attempt or 1,
    defaults = facts.defaults or input.defaults,
    unit = facts.unit,
    ids = facts.ids,
    spent = facts.spent,
    runs_alone = facts.runs_alone,
    series = facts.series,
    has_fractions = facts.has_fractions,
    received = facts.received,
    details = facts.details,
    record_raw = facts.record_raw,
    each = facts.each,
    mark = facts.mark,
    may_repeat = facts.may_repeat,
    has_no_text = facts.has_no_text,
    upstream = facts.upstream,
    payload = facts.payload,
  }, Batch)
  if handle.repaired_line > 0 then warn(self, handle.repaired_line, REPAIRED) end
  if handle.warnings ~= nil then warn_of_rows(self) end
  if self.count == 0 then self:forget(0) end
  return self
end

---@param handle any `struct batch *`
---@param text string
---@param is_sound boolean
---@param packed string|eddy.Error the event, or why there is none
---@return any event `struct batch_event *`
local function append(handle, text, is_sound, packed)
  if not is_sound then packed = message.to_string(errors.capture(packed).message) end
  local event = C.batch_append(handle, text, #text, packed, #packed)
  event.is_broken = not is_sound
  return event
end

---A value that is no message becomes a broken event.
---@param input eddy.Input
---@param values any[] with their count in `n`, if one may be nil
---@param first_id number the others count on from it
---@param facts? eddy.BatchFacts
---@return eddy.Batch
function Batch.of_values(input, values, first_id, facts)
  local handle = C.batch_new()
  for number = 1, values.n or #values do ---@diagnostic disable-line: undefined-field
    local is_sound, packed = pcall(message.to_string, values[number])
    local event = append(handle, is_sound and "" or require "eddy.base.inspect"(values[number]), is_sound, packed)
    event.line, event.position = first_id + number - 1, first_id + number - 1
  end
  local self = Batch.new(input, handle, facts)
  self.has_no_text = true
  return self
end

---For a broker's messages. The caller sets each event's `line` and `position`.
---@param input eddy.Input
---@param texts string[] one JSON value each
---@param facts? eddy.BatchFacts
---@return eddy.Batch
function Batch.of_texts(input, texts, facts)
  local handle = C.batch_new()
  for _, text in ipairs(texts) do
    C.batch_append_json(handle, text, #text)
  end
  return Batch.new(input, handle, facts)
end

---Reads a text as a file of the same bytes would be read.
---@param input eddy.Input
---@param body string
---@param decoder eddy.Decoder
---@param most_bytes integer that it may have once it is decompressed
---@param facts? eddy.BatchFacts
---@return eddy.Batch
---@return string? refusal why the text cannot be read beyond these events
function Batch.of_body(input, body, decoder, most_bytes, facts)
  local handle = C.batch_of_text(body, #body, decoder.handle, most_bytes)
  local refusal = handle.refusal ~= nil and "the input " .. ffi.string(handle.refusal) or nil
  return Batch.new(input, handle, facts), refusal
end

---What `view` needs in order to describe some of its events on another cell.
---@param first integer the view's index for the first of them
---@param count integer
---@param index_of fun(view_index: integer): integer
---@return eddy.BatchFacts
function Batch:facts_for_view(first, count, index_of)
  local facts = { source = self.source, unit = self.unit, attempt = self.attempt, series = self.series }
  facts.runs_alone, facts.has_no_text, facts.received = self.runs_alone, self.has_no_text, self.received
  local times = type(self.received) == "table" and self.received
  facts.ids, facts.payload, facts.received = self.ids and {}, self.details and {}, times and {} or facts.received
  for there = first, (self.ids or self.details or times) and first + count - 1 or -1 do
    local index = index_of(there)
    if self.ids then facts.ids[there + 1] = self.ids[index + 1] end
    if self.details then facts.payload[there] = self.details(self, index) end
    if times then facts.received[there + 1] = times[index + 1] end
  end
  return facts
end

---@param self eddy.Batch
---@param index integer
---@return table
local function copied_details(self, index) return self.payload[index] end

---Some events of another cell's batch. That cell settles them, and this one calls `forget`.
---@param input eddy.Input
---@param handle any `struct batch *`, whose reference it takes over
---@param first integer
---@param count integer
---@param facts eddy.BatchFacts
---@return eddy.Batch
function Batch.view(input, handle, first, count, facts)
  local self = Batch.new(input, handle, facts)
  self.unsettled = count
  self.taken, self.count, self.details = first, first + count, facts.payload and copied_details
  return self
end

---The same events, as those of another input.
---@param input eddy.Input
---@return eddy.Batch
function Batch:copy_for(input)
  local handle = C.batch_new()
  for index = 0, self.count - 1 do
    local from = self.events[index]
    local event = C.batch_append(handle, self.handle.text + from.text_start, from.text_size, self:packed(index, 1))
    event.is_broken, event.line, event.position = from.is_broken, from.line, from.position
  end
  return Batch.new(input, handle, self)
end

---@param count integer how many more events nobody will ask about
function Batch:forget(count)
  self.unsettled = self.unsettled - count
  if self.unsettled > 0 or not self.handle then return end
  C.batch_release(self.handle)
  self.handle, self.events = false, false
end

---@param name string
function Batch:belong_to(name) self.loop = name end

---@param upstream eddy.Upstream
function Batch:come_from(upstream) self.upstream = upstream end

---@param count integer
---@return integer first
function Batch:take(count)
  local first, input = self.taken, self.input
  self.taken = first + count
  if input.note then input:note(self, first, count, "taken") end
  return first
end

---@param limit integer above `taken`
---@return integer # how many to take so as to reach the next event that is not skipped, or the last before `limit`
function Batch:count_through_wanted(limit)
  return self.events[self.taken].is_skipped and C.batch_next_wanted(self.handle, self.taken, limit - 1) + 1 - self.taken
    or 1
end

---For a view: the events that have not begun fail with this error.
---@param err eddy.Error
function Batch:cancel(err) self.spent = err end

---Gives up the events that have not been taken.
function Batch:abandon()
  local untaken = self.count - self.taken
  self.taken = self.count
  self:forget(untaken)
end

---@param first integer
---@param count integer
---@param outcome eddy.Outcome
---@param detail? any
function Batch:settle(first, count, outcome, detail)
  local input = self.input
  if input.settle then input:settle(self, first, count, outcome, detail) end
  if contract.on_settled.notify then contract.on_settled.notify(self, first, count, outcome) end
  self:forget(count)
end

---@param first integer
---@param count integer
---@return ffi.cdata* pointer
---@return integer size
function Batch:packed(first, count)
  local start = self.events[first].packed_start
  return self.handle.packed + start, self.events[first + count].packed_start - start
end

---The size of the text that the events were read from.
---@param first integer
---@param count integer
---@return integer
function Batch:text_size(first, count)
  local last = self.events[first + count - 1]
  return last.text_start + last.text_size - self.events[first].text_start
end

---A new copy of the event as a script gets it. For a broken event, what is wrong with it.
---@param index integer
---@return any
function Batch:build(index) return (native.unpack(self:packed(index, 1))) end

---A new copy of the whole event, as it arrived.
---@param index integer
---@return any
function Batch:original(index)
  local packed = C.batch_original(self.handle, index, size_out)
  return (native.unpack(packed, tonumber(size_out[0])))
end

---@param index integer
---@return string
function Batch:packed_original(index)
  local packed = C.batch_original(self.handle, index, size_out)
  return ffi.string(packed, size_out[0])
end

---Packs the events that have not been taken as the selection wants them, unless that has been done.
---@param selection any `struct selection *`; nil for whole events
function Batch:select(selection)
  if rawequal(selection, self.selection) or not self.handle then return end
  C.batch_select(self.handle, selection, self.taken)
  self.selection, self.built_to = selection, math.min(self.built_to, self.taken)
end

---Lets `next_event` give partial events (host/value/build.h) from now on.
---@param names eddy.UsedFields|false their fields; false for whole events
function Batch:build_only(names)
  if names ~= self.built_names then
    self.built_names, self.built_to = names, 0
  end
end

---@private
---@param from integer
---@param limit integer
function Batch:build_ahead(from, limit)
  local events, to = self.events, math.min(from + BUILT_AT_ONCE, limit)
  while to > from + 1 and events[to].packed_start - events[from].packed_start > BUILT_BYTES_AT_ONCE do
    to = from + math.floor((to - from) / 2)
  end
  self.built, self.built_from, self.built_to =
    self.built or new_table(math.min(self.count - from, BUILT_AT_ONCE), 0), from, from
  local pointer, size = self:packed(from, to - from)
  if self.built_names then C.batch_prefetch_texts(self.handle, from, to) end
  native.unpack_all(pointer, size, self.built, self.built_names)
  self.built_to = to
end

---As `build`, but quicker for a caller that goes through the events in order, and asks for each only once.
---@param index integer
---@param limit integer the caller is likely to go on up to this index
---@return any event
---@return eddy.Error? err why there is none
function Batch:next_event(index, limit)
  local event = self.events[index]
  if event.is_broken then return nil, errors.bare("invalid", self:build(index)) end
  if index >= self.built_to and event.text_size < LARGE_BYTES then
    self:build_ahead(index, limit)
  elseif index >= self.built_to then
    local is_built, err = pcall(self.build_ahead, self, index, index + 1)
    if not is_built then return nil, errors.capture(err) end
  end
  local built, slot = self.built, index + 1 - self.built_from
  ---@cast built table
  local value = built[slot]
  built[slot] = false
  return value
end

---Appends a partial event that `next_event` has given, with its changes and all its other fields, as a line of JSON.
---@param lines string.buffer
---@param index integer
---@param partial any
---@param names eddy.UsedFields those that it was built with
function Batch:put_partial_line(lines, index, partial, names)
  local event, packed, size = self.events[index], self:packed(index, 1)
  -- Arithmetic, since a test would split the compiled code.
  local text_size = event.text_size * event.is_canonical
  encoder.put_partial_line(lines, partial, names, packed, size, self.handle.text + event.text_start, text_size)
end

---Takes and settles some of the next events, none of them broken, and appends each as one line of JSON.
---@param lines string.buffer
---@return integer count
function Batch:move_texts(lines)
  local left = self.count - self.taken
  local count =
    C.batch_copy_texts(self.handle, self.taken, lines:reserve(self:text_size(self.taken, left) + left), size_out)
  lines:commit(tonumber(size_out[0]) --[[@as integer]])
  while count < left and not (self.events[self.taken + count].is_broken or self.events[self.taken + count].is_json) do
    encoder.put_line(lines, self:build(self.taken + count))
    count = count + 1
  end
  self:settle(self:take(count), count, "done")
  return count
end

---@param index integer
---@return any
function Batch:id(index) return self.ids and self.ids[index + 1] or self.events[index].line end

---@param index integer
---@return number
function Batch:position(index) return self.events[index].position end

---@param index integer
---@return string? # the text that it was read from
function Batch:raw(index)
  local event = self.events[index]
  if self.has_no_text and not event.is_broken then return nil end
  return ffi.string(self.handle.text + event.text_start, event.text_size)
end

---@param index integer
---@return string # such as "line 3 of orders.jsonl"
function Batch:place(index) return contract.place(self.source, self.unit, self:id(index)) end

---@class eddy.EventInfo
---@field source string
---@field id any such as a line number
---@field attempt integer 1 at first
---@field raw? string the text that it was read from
---@field received? number when the source got it, in epoch milliseconds
---@field key? string
---@field headers? table<string, string>
---@field topic? string
---@field partition? integer

---@param index integer
---@return eddy.EventInfo # a new table
function Batch:describe(index)
  local info = { source = self.source, id = self:id(index), attempt = self.attempt, raw = self:raw(index) }
  local received = self.received
  info.received = type(received) == "table" and received[index + 1] or received --[[@as number?]]
  for name, value in pairs(self.details and self.details(self, index) or NO_FACTS) do
    info[name] = message.copy(value)
  end
  return info
end

return Batch
