-- This cell's access to the embedded store. All that is asked of it between two waits is one transaction:
--
--   acknowledgements, pushes, state, reads ──> the open transaction ──> commit and sync ──> callbacks
--
-- One transaction is in progress at a time, and the next gathers meanwhile. A locked file or a full disk is waited out.
local GroupCommit = require "eddy.runtime.group_commit"
local Outage = require "eddy.runtime.outage"
local cell = require "eddy.runtime.cell"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local fiber = require "eddy.runtime.fiber"
local lifecycle = require "eddy.runtime.lifecycle"
local scope = require "eddy.runtime.scope"
local wait = require "eddy.runtime.wait"
local C = require("eddy.base.host").bind "store/store"

-- A process that has just been killed takes a moment to lose its locks.
local CLAIM_TRIES, CLAIM_PAUSE_MS = 20, 50
-- Timeouts stand still for the rest of a commit that has taken this long. The host stops them at once for a lock.
local SLOW_COMMIT_MS = 100

local store = {
  handle = C.app_store(cell.app), ---@type ffi.cdata*
}

---@class eddy.StoreTransaction
---@field handle ffi.cdata* `struct store_transaction *`
---@field callbacks fun(err?: eddy.Error)[]
---@field on_delay fun()[]
---@field has_changes boolean

---@type eddy.StoreTransaction|false
local open = false
local waits_for_space = true
local outage = Outage.new("the store", { is_own = true, slow_ms = SLOW_COMMIT_MS })

---Makes a full disk an error, for a command that someone is waiting for.
function store.fail_when_full() waits_for_space = false end

---@param transaction eddy.StoreTransaction
local function commit(transaction)
  local function submit(token) C.store_submit(store.handle, transaction.handle, cell.handle, token) end
  outage:retry(function()
    local status = wait.notice("a commit", submit)
    if status == C.STORE_OK then return end
    local cause = ffi.string(C.store_transaction_error(transaction.handle))
    if status == C.STORE_DAMAGED then
      -- Going on would fail event after event for what is no fault of theirs.
      lifecycle.mark_failed()
      lifecycle.shut_down()
    end
    if status ~= C.STORE_BUSY and (status ~= C.STORE_FULL or not waits_for_space) then
      error(errors.bare("io", cause))
    end
    for _, on_delay in ipairs(transaction.on_delay) do
      on_delay()
    end
    return cause
  end, transaction.has_changes and "release" or "drain")
end

local group_commit = GroupCommit.new(function()
  local transaction = open --[[@as eddy.StoreTransaction]]
  open = false
  local ok, err = xpcall(commit, errors.capture, transaction)
  for _, callback in ipairs(transaction.callbacks) do
    callback(not ok and errors.capture(err) or nil)
  end
  C.store_transaction_free(transaction.handle)
end)

---@return eddy.StoreTransaction
local function begin()
  open = { handle = C.store_transaction_new(), callbacks = {}, on_delay = {}, has_changes = false }
  group_commit:request()
  return open
end

local is_erased_after_test = false

local function erase()
  C.store_erase(store.changes())
  store.commit()
  is_erased_after_test = false
end

---The open transaction, to add changes to. It is good until the caller next waits or returns to the cell.
---@return ffi.cdata* transaction
function store.changes()
  local transaction = open or begin()
  if scope.is_open() and not is_erased_after_test then
    is_erased_after_test = true
    -- After all else, since a loop that ends gives its messages back.
    scope.on_end_last(erase)
  end
  transaction.has_changes = true
  return transaction.handle
end

---@param callback fun(err?: eddy.Error) once the open transaction is synced or has failed; must not wait or raise
function store.when_committed(callback) table.insert((open or begin()).callbacks, callback) end

---Adds a read to the open transaction. Neither callback may wait or raise.
---@param ask fun(transaction: ffi.cdata*): ffi.cdata*
---@param callback fun(answer: any, err?: eddy.Error) the `struct store_answer` is good only during the call
---@param on_delay? fun() told that a try has failed
function store.ask(ask, callback, on_delay)
  local transaction = open or begin()
  local answer = ask(transaction.handle)
  transaction.on_delay[#transaction.on_delay + 1] = on_delay
  store.when_committed(function(err) callback(not err and answer or nil, err) end)
end

---@param waiter eddy.Fiber
---@param value any
---@param err? eddy.Error
local function finish(waiter, value, err)
  if err then return fiber.fail(waiter, err) end
  fiber.wake(waiter, value)
end

---Waits until the open transaction is on the disk. For fibers that are cancelled only by the end of the run.
function store.commit()
  local waiter = fiber.prepare "a commit"
  store.when_committed(function(err) finish(waiter, nil, err) end)
  fiber.suspend(waiter)
end

---As `ask`, but waits as `commit` does.
---@generic T
---@param ask fun(transaction: ffi.cdata*): ffi.cdata*
---@param copy fun(answer: any): T
---@return T
function store.read(ask, copy)
  local waiter = fiber.prepare "a read of the store"
  store.ask(ask, function(answer, err) finish(waiter, answer and copy(answer), err) end)
  return fiber.suspend(waiter)
end

---@return string # the data folder, which may not exist yet
function store.folder() return ffi.string(C.store_folder(store.handle)) end

---Takes a lock that this process keeps until it ends.
---@param name string
---@return boolean claimed false if another process has it
function store.claim(name)
  local function ask(transaction) return C.store_claim(transaction, name) end
  for _ = 1, CLAIM_TRIES do
    if store.read(ask, function(answer) return answer.claimed end) then return true end
    wait.sleep(CLAIM_PAUSE_MS, "a lock")
  end
  return false
end

---@param space string
---@param key string
---@param value? string nil removes the key
function store.put(space, key, value) C.store_put(store.changes(), space, key, #key, value, value and #value or 0) end

---Removes the key unless another process has given it another value.
---@param space string
---@param key string
---@param value string
function store.remove_value(space, key, value) C.store_remove_value(store.changes(), space, key, #key, value, #value) end

---@param answer any
---@return table<string, string>
local function copy_values(answer)
  local values = {}
  for index = 0, answer.row_count - 1 do
    local row = answer.rows[index]
    local key = answer.text + row.offset
    values[ffi.string(key, row.key_size)] = ffi.string(key + row.key_size, row.size - row.key_size)
  end
  return values
end

---Waits as `commit` does.
---@param space string
---@param first? string the least key wanted
---@param last? string the greatest
---@return table<string, string> values by key
function store.list(space, first, last)
  first = first or ""
  local function ask(transaction) return C.store_list(transaction, space, first, #first, last, last and #last or 0) end
  return store.read(ask, copy_values)
end

---Waits as `commit` does.
---@return table<string, string> # has the name of each space as a key
function store.spaces() return store.read(C.store_spaces, copy_values) end

---Waits as `commit` does.
---@return string # made when it is first asked for, and kept. No other store has it
function store.id()
  local id = store.list("the store", "id", "id").id
  if id then return id end
  store.put("the store", "id", require("eddy.base.crypto").random_id())
  return store.id()
end

return store
