-- What a connector gives a loop.
--
--   Source ──open──> Reader ──add_input──> Input ──poll──> Batch ──take──> the loop ──> Input:settle
--
-- An *input* is one ordered stream: a file, a queue, a partition. Each event that is taken from one of its batches is
-- settled exactly once. Readers and inputs live on the main cell, and none of their methods waits or calls the user.
local Hook = require "eddy.base.hook"

local contract = {
  ---`(batch, first, count, outcome)`: these events have just been settled with their input.
  on_settled = Hook.new(),
  ---Some input has just become `is_revoked`.
  on_revoked = Hook.new(),
}

---@alias eddy.PollStatus integer
---A batch follows, and how many of its events may be taken now: at least one, from `batch.taken` on.
contract.READY = 1
---The input is read to its end, and has just said so. Until it calls `wake`, its reader keeps the process alive.
contract.EMPTY = 2
---As EMPTY, but an answer is on its way, so an input that comes later in a merge waits for it.
contract.LOADING = 3
---It can give nothing now, and cannot tell whether it has more: it is down, locked, or at a limit of its own.
contract.STALLED = 4
contract.ENDED = 5

---What the user declared.
---@class eddy.Source
---@field name string its address, or its kind; "-" for standard input
---@field open? fun(self: any, intake: eddy.Intake|eddy.LoopIntake): eddy.Reader may raise
---@field durable? boolean an event that is not acknowledged comes again after a crash
---@field live? boolean events arrive in real time
---@field recipe? any what the user made it from; sources that are made alike stay open across a reload
---@field validate? fun(self: any, loop: string) raises if it cannot go with the rest of the app
---@field probe? fun(self: any) raises if it could not be opened, so that a reload can be refused
---@field discard? fun(self: any) gives back what `probe` took, as the reload was refused
---@field version? fun(self: any): string of a finite source: changes when its events do. It may wait and raise
---@field reads_file? fun(path: string): boolean if its inputs are files, which a script gets whole and in order

---A loop's `from`: a connector's source, several of them, or one that passes on the events of other loops.
---@class eddy.LoopSource: eddy.Source
---@field parts? eddy.LoopSource[] the sources that a "merge" or a "priority" combines, in place of `open`
---@field is_chained? boolean it has other loops' results. They are read to their end also at a shutdown
---@field is_partitioned? boolean each input has a `partition`, whose state moves between processes
---@field clock? "given"|"lost" some of its inputs have a `clock`, or had one before a cluster's inbox

---What a reader knows of whatever takes its events. A reload updates the fields, and then calls the reader's `update`.
---@class eddy.Intake
---@field name string
---@field options { readers?: integer, attempts?: integer, spin?: boolean } as the user set them
---@field concurrency number how many events it can work on at once
---@field needs_order boolean it has a key or an operator, so a redelivery must not change the order
---@field own_id? string this process needs every message, so it adds this to the name of a group that others may share
---@field selection? eddy.Selection the loop's `where` and `fields`, for a reader that can apply them as it parses
---@field add_input fun(input: eddy.Input) at any time, also during `open`
---@field finish fun() no more inputs will be added, so the source ends when those that it has do
---@field wake fun() has it poll again
---@field fail fun(err: eddy.Error, is_one_input?: boolean) makes the status 1. What has failed then gives ENDED

---A loop's intake has these too. A lookup's has none of them.
---@class eddy.LoopIntake: eddy.Intake
---@field has_state? boolean its events reach an operator, which must get all of the source's
---@field has_durable_state? boolean the loop itself has a durable one
---@field kept_lists? fun(): false|"whole"|"in part" whether the lists of its `batch` come again with the same members,
---and so fail together; "in part" while one has come back that cannot run without more events
---@field count_waiting fun(): integer how many events the loop has taken that wait for their key or their turn
---@field reopen fun(): boolean has the loop poll an input that was added after the source ended; false if it never will
---@field expect_more fun() the source is about to end, but may be reopened, as if events were pushed

---An open source.
---@class eddy.Reader
---@field pause? fun(self: any) stops keeping the process alive and loses nothing; `resume` or the next `poll` ends that
---@field resume? fun(self: any)
---@field close? fun(self: any) no `poll` follows, though events that were taken will still be settled
---@field update? fun(self: any, source: eddy.Source) takes the code of an equal source that a reload made
---@field has_given_all? fun(self: any): boolean its inputs never end, but it has nothing more and lets the run end
---@field progress? fun(self: any): number, number? bytes read, and bytes in all if that is known

---@alias eddy.Outcome
---| "done" # they succeeded and their results are stored. For "reply" the detail is those results, as lines
---| "failed" # one event, whose failure is stored in `failed`; the detail is the error
---| "poisoned" # one event, whose failure is stored nowhere; the detail is the error
---| "deferred" # one event of a "lease" input, to be delivered again after the detail in milliseconds
---| "released" # given up unfinished, by a shutdown or because the input is revoked

---@alias eddy.Progress
---| "taken" # the loop has taken them, and they are about to run
---| "retried" # an attempt failed, and the loop keeps the event for the next
---| "ended" # the user's code is through with the event, which may be settled already; only if `batch.runs_alone`

---An input of another process. Each batch of its events has it as `upstream`.
---@class eddy.Upstream: eddy.TimedInput
---@field poll? nil its events come through the input that passes them on
---@field status eddy.PollStatus as far as its events have come here. After ENDED it leaves the list
---@field sample? eddy.TimeSample its latest event that is known here, whichever partition it went to

---An event that counts only for its time. Every earlier event of its input has been given.
---@alias eddy.TimeSample { text: string, received: number }

---@class eddy.Input
---@field name string tells it from the other inputs of its loop, and is the same after a restart
---@field poll fun(self: any): eddy.PollStatus, eddy.Batch?, integer? polling again before a take gives the same batch
---@field note? fun(self: any, batch: eddy.Batch, first: integer, count: integer, progress: eddy.Progress)
---@field settles? "lease"|"offset"|"callback"|"reply" nil if it needs no acknowledgement. All but "reply" are durable
---@field settle? fun(self: any, batch: eddy.Batch, first: integer, count: integer, outcome: eddy.Outcome, detail: any)
---@field when_stored? fun(self: any, callback: eddy.OnStored) once no event that is settled so far can come again
---@field live? boolean events arrive in real time, and silence means that time passes
---@field defaults? { timeout?: number, attempts?: integer, backoff?: number, failed?: string } for unset options
---@field partition? integer the one that its events' state belongs to, if partitions move between processes
---@field gives_no_more? boolean it only waits for its events in hand to be settled; read if it has a `partition`
---@field is_revoked? boolean it has passed to another process, so its events in hand are to have no effect

---With `may_be_forgotten`, a crash of the input's server can bring back the latest events all the same.
---@alias eddy.OnStored fun(may_be_forgotten?: boolean)

---What an input may tell the time stage, in this process or in others.
---@class eddy.TimedInput: eddy.Input
---@field is_passive? boolean it promises nothing about event time, and so holds no other input back
---@field is_chained? boolean another input may be waiting for it to be read, so it is never waited for or left unread
---@field clock? fun(self: any): number, number its batches' `received` are event times. Gives a time that no event
---still to be taken is older than, and a time, maybe later, that none is presumed to be
---@field await_time? fun(self: any, time: number) with `clock`: it is to wake the loop once it has come that far
---@field upstreams? eddy.Upstream[] the inputs whose events it passes on, which count for event time in its place
---@field is_shared? boolean its name means the same input in every process, and one at a time reads it, as with a
---broker's partition. It must settle by "offset"
---@field is_standby? boolean with `is_shared`: another process reads it now

local sources = setmetatable({}, { __mode = "k" })

---Marks a table as a source.
---@param source eddy.Source
---@return eddy.LoopSource
function contract.source(source)
  sources[source] = true
  return source --[[@as eddy.LoopSource]]
end

---@param value any
---@return boolean
function contract.is_source(value) return sources[value] == true end

---@param source eddy.LoopSource
---@param found? eddy.LoopSource[]
---@return eddy.LoopSource[] found gains the sources in it that combine no others, in order
function contract.leaves(source, found)
  found = found or {}
  if not source.parts then found[#found + 1] = source end
  for _, part in ipairs(source.parts or {}) do
    contract.leaves(part, found)
  end
  return found
end

---Whether an event that is not acknowledged comes again after a crash, so that its results must be synced first.
---@param input eddy.Input
---@return boolean
function contract.is_durable(input) return input.settles ~= nil and input.settles ~= "reply" end

---Whether its events came in real time. That holds also for a queue that is being drained, and so is not `live`.
---@param input eddy.Input
---@return boolean
function contract.is_real_time(input) return input.live or contract.is_durable(input) end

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
  local hash = require "eddy.base.hash"
  if type(id) == "string" then
    return tonumber(hash.of_text(id) % 2 ^ 52) --[[@as number]]
  end
  return id % 2 ^ 32 * 2 ^ 20 + tonumber(hash.of_text(text) % 2 ^ 20)
end

return contract
