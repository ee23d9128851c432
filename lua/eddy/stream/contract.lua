-- What a loop expects of every source.
--
--   Source (declared) ──open──> Feed ──poll──> event, Origin, ticket ──> exactly one of ack, nack, defer, release
--
-- Feeds and origins are used on the main cell, and none of their methods waits or calls the user's code.
local hash = require "eddy.base.hash"

local contract = {}

---@alias eddy.PollStatus integer

---An event, its origin and its ticket follow.
contract.READY = 1
---The same with an error in place of the event: it fails without being run.
contract.BROKEN = 2
---None now. Until it calls `wake` or is paused, the feed keeps the process alive with a timer or `cell.load`.
contract.EMPTY = 3
---As EMPTY, but the answer is only being fetched, so a `priority` source waits for it.
contract.LOADING = 4
contract.ENDED = 5

---@class eddy.Source
---@field name string its address, or its kind
---@field open? fun(self: any, intake: eddy.Intake): eddy.Feed may raise
---@field durable? boolean an event that is not acknowledged comes again after a crash
---@field live? boolean events arrive in real time, and silence means that time passes
---@field path? string the file that it reads; "-" for standard input
---@field format? string how it reads that file
---@field probe? fun(self: any) raises if it could not be opened, so that a reload can be refused
---@field discard? fun(self: any) gives back what `probe` took, as the reload was refused
---@field validate? fun(self: any, loop: string) raises if it cannot go with the rest of the app
---@field claim? fun(loop: string): eddy.Claim what it wants of a port
---@field recipe? any what the user made it from; sources that are made alike stay open across a reload
---@field identity? string the recipe's fingerprint
---@field parts? eddy.Source[] the sources that it combines, in place of `open`
---@field combine? fun(self: any, feeds: eddy.Feed[]): eddy.Feed makes one feed of theirs

---@class eddy.Intake what a feed knows of its loop
---@field name string
---@field readers? integer
---@field concurrency number
---@field attempts? integer if the loop sets them
---@field spin? boolean
---@field is_exclusive? boolean of the processes that share the source only one may read it, strictly in order
---@field wake fun() has the loop poll again
---@field fail fun(err: eddy.Error) reports that the source cannot go on, which makes the status 1; it then gives ENDED

---@class eddy.Feed
---@field allows_runs? boolean its origins are batches, the rest of which may be taken with `claim` in place of `poll`
---@field poll fun(self: any): eddy.PollStatus, any, eddy.Origin?, any
---@field pause? fun(self: any) stops keeping the process alive and loses nothing; the next `poll` resumes
---@field close? fun(self: any) no `poll` follows, though events that are out will still be settled
---@field update? fun(self: any, source: eddy.Source) takes the code of an equal source that a reload made
---@field progress? fun(self: any): number, number? bytes read, and bytes in all if that is known

---@class eddy.EventInfo
---@field source string
---@field id any such as a line number
---@field attempt? integer 1 at first; a source gives it if it has delivered the event before
---@field raw? string the text that it was read from

---Owns events that are out, each known by its ticket. A ticket is good until it is settled.
---@class eddy.Origin
---@field describe fun(self: any, ticket: any): eddy.EventInfo a new table
---@field locate? fun(self: any, ticket: any): string, any its `source` and `id` alone, if that is much quicker
---@field raw_size? fun(self: any, ticket: any): integer
---@field original fun(self: any, ticket: any): any a new copy of the event as it arrived; not asked of a BROKEN one
---@field ack fun(self: any, ticket: any, err?: eddy.Error) it succeeded, or `err` is stored in `failed`
---@field nack fun(self: any, ticket: any, err: eddy.Error) it failed, and the failure is stored nowhere
---@field release fun(self: any, ticket: any) a shutdown gave it up unfinished
---@field put_raw? fun(self: any, ticket: any, buffer: string.buffer) a quick way to encode `raw`'s size and append it
---@field put_packed? fun(self: any, ticket: any, buffer: string.buffer) and to `message.pack` the `original`
---@field acknowledges? boolean `ack` means something, so it comes only once the results are stored
---@field durable? boolean and, for a file, synced
---@field mark? fun(self: any, ticket: any): number tells the event from its source's others, also when it comes again
---@field partition? integer the one that its events' state belongs to, if partitions move between processes
---@field unit? string what `id` counts in messages, such as "line"; default "event"
---@field defaults? { timeout?: number, attempts?: integer, backoff?: number, failed?: string } for unset options
---@field attempt? fun(self: any, ticket: any): integer the number of this delivery
---@field take_results? fun(self: any, ticket: any, lines: string) gets a copy of its results, before `ack`
---@field spent? fun(self: any, ticket: any): eddy.Error|false why it fails without being run
---@field is_revoked? fun(self: any, ticket: any): boolean it has passed to another process, so is to have no effect
---@field series? string set if ids rise with each event of the source; it changes when they start again
---@field defer? fun(self: any, ticket: any, delay_ms: number) an attempt failed; deliver it again after the delay
---@field on_ended? fun(self: any) the user's code is through with one of its events, which may be settled already
---@field retry? fun(self: any, ticket: any) an attempt failed, and the loop keeps it for the next; this settles nothing

local sources = setmetatable({}, { __mode = "k" })

---Marks a table as a source.
---@param source eddy.Source
---@return eddy.Source
function contract.source(source)
  sources[source] = true
  return source
end

---@param value any
---@return boolean
function contract.is_source(value) return sources[value] == true end

---@param origin eddy.Origin
---@param ticket any
---@return string source
---@return any id
function contract.locate(origin, ticket)
  if origin.locate then return origin:locate(ticket) end
  local info = origin:describe(ticket)
  return info.source, info.id
end

---@param source string
---@param unit? string
---@param id any
---@return string # such as "line 3 of orders.jsonl"
function contract.place(source, unit, id)
  return ("%s %s of %s"):format(unit or "event", tostring(id), source == "-" and "standard input" or source)
end

---A `mark` for a source whose ids may come round again. It is stored, so it must never change.
---@param id number|string
---@param text string the event's
---@return number
function contract.mark(id, text)
  if type(id) == "string" then
    return tonumber(hash.of_text(id) % 2 ^ 52) --[[@as number]]
  end
  return id % 2 ^ 32 * 2 ^ 20 + tonumber(hash.of_text(text) % 2 ^ 20)
end

---@param source eddy.Source
---@param found? eddy.Source[]
---@return eddy.Source[] found gains those in it that combine no others, in order
function contract.leaves(source, found)
  found = found or {}
  if not source.parts then found[#found + 1] = source end
  for _, part in ipairs(source.parts or {}) do
    contract.leaves(part, found)
  end
  return found
end

---A copy of a user's value as an event, in the form that `poll` returns.
---@param origin eddy.Origin
---@param ticket any
---@return eddy.PollStatus, any, eddy.Origin, any
function contract.offer_copy(origin, ticket)
  local ok, event = pcall(origin.original, origin, ticket)
  if not ok then ticket.is_broken = true end
  return ok and contract.READY or contract.BROKEN, event, origin, ticket
end

---@class eddy.ValueTicket
---@field value any
---@field id integer
---@field is_broken? boolean it is no value that can be copied

---An origin for events that are Lua values, whose tickets are `eddy.ValueTicket`s.
---@param name string
---@return eddy.Origin
function contract.value_origin(name)
  local copy = require("eddy.value.message").copy
  local function ignore() end
  return {
    describe = function(_, ticket)
      return { source = name, id = ticket.id, raw = ticket.is_broken and require "eddy.base.inspect"(ticket.value) }
    end,
    original = function(_, ticket) return copy(ticket.value) end,
    ack = ignore,
    nack = ignore,
    release = ignore,
  }
end

return contract
