-- The failures since the host started, by cause, with as many of their events as a little memory holds, so that the
-- inspector can show and retry them. Those of embedded queues are in the store instead; see `queued_failures`.
local causes = require "eddy.inspect.causes"
local clock = require "eddy.runtime.clock"
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local json = require "eddy.json"
local shown = require "eddy.inspect.shown"

local failures = {}

local MOST_CAUSES, MOST_EXAMPLES, MOST_EVENTS, MOST_BYTES = 100, 5, 1000, 4 * 1024 * 1024
local OTHER = { kind = "other", message = "other causes" }

---@class eddy.FailureGroup
---@field loop string
---@field kind string
---@field count integer
---@field last number when one last failed
---@field examples table[]
---@field events { text: string, info: table, size: integer }[] the first ones that can be retried, as JSON

---@type table<string, eddy.FailureGroup>
local groups = {}
local group_count, kept_bytes = 0, 0

---@param loop eddy.Loop
---@param source string
---@return boolean # whether the record goes from an embedded queue to another
local function is_queued(loop, source)
  local failed = loop.plan.options.failed
  return source:find "^queue:" ~= nil and (not failed or failed.name:find "^queue:" ~= nil)
end

---Rules and windows would see the event a second time. In a cluster, a failure has what `map` gave, which would be
---mapped again.
---@param loop eddy.Loop
---@return boolean
local function can_take_again(loop)
  local intake = loop.plan.options.intake
  return not loop.operator and not (intake and intake.plan.options.map)
end

---@param loop eddy.Loop
---@param err { kind: string, message: string }
---@return eddy.FailureGroup
local function group_of(loop, err)
  local id = causes.identify(loop.name, err)
  if groups[id] then return groups[id] end
  if group_count >= MOST_CAUSES and err ~= OTHER then return group_of(loop, OTHER) end
  groups[id] = { loop = loop.name, kind = err.kind, count = 0, last = 0, examples = {}, events = {} }
  group_count = group_count + 1
  return groups[id]
end

---Listens to the loops' `failed` hook.
---@param loop eddy.Loop
---@param place string
---@param err eddy.Error
---@param make_record fun(slice?: eddy.Slice, index?: integer): eddy.FailureRecord
---@param slice? eddy.Slice
---@param index integer
function failures.keep(loop, place, err, make_record, slice, index)
  local batch = slice and slice.batch
  if is_queued(loop, (batch or make_record()).source or "") then return end
  local group = group_of(loop, err)
  group.count, group.last = group.count + 1, clock.now()
  local may_retry = batch and can_take_again(loop) and #group.events < MOST_EVENTS and kept_bytes < MOST_BYTES
  if #group.examples == MOST_EXAMPLES and not may_retry then return end
  local record = make_record(slice, index)
  local is_json, text = pcall(json.encode, record.event)
  is_json = is_json and record.event ~= nil
  if #group.examples < MOST_EXAMPLES then
    table.insert(group.examples, causes.example(place, group.last, tostring(err), is_json and text or record.raw))
  end
  if not (batch and may_retry and is_json) then return end
  -- A script may need the headers, the topic or the id that its event came with.
  local info = batch:describe(index) --[[@as table]]
  info.attempt = nil
  local size = #text + #shown.text_of(info)
  if kept_bytes + size > MOST_BYTES then return end
  group.events[#group.events + 1], kept_bytes = { text = text, info = info, size = size }, kept_bytes + size
end

---@return { causes: table[] }
function failures.list()
  local listed = require("eddy.inspect.queued_failures").list()
  for id, group in pairs(groups) do
    listed[#listed + 1] = {
      cause = id,
      loop = group.loop,
      kind = shown.excerpt(tostring(group.kind)),
      count = group.count,
      last = group.last,
      examples = group.examples,
      retriable = #group.events,
    }
  end
  return { causes = listed }
end

---Gives a cause's events to their loop again. Those that fail once more make a new group.
---@param id string
---@return { count: integer }
function failures.retry(id)
  local group = groups[id]
  if not group then return { count = require("eddy.inspect.queued_failures").retry(id) } end
  local loop = declarations.find("loop", group.loop)
    or errors.raise("invalid", "a reload has removed the loop %s", errors.show(group.loop))
  local events = group.events
  group.events, group.count = {}, group.count - #events
  if group.count == 0 then
    groups[id], group_count = nil, group_count - 1
  end
  for _, kept in ipairs(events) do
    kept_bytes = kept_bytes - kept.size
  end
  for _, kept in ipairs(events) do
    loop:take_in { event = json.decode(kept.text), info = kept.info }
  end
  return { count = #events }
end

return failures
