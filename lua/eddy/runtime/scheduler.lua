-- Schedulers by name: which cell a piece of work goes to. Cells start when first named, and evaluate the same app.
local cell = require "eddy.runtime.cell"
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local hash = require "eddy.base.hash"
local invocation = require "eddy.runtime.invocation"
local options = require "eddy.base.options"
local C = require("eddy.base.host").bind "cell/scheduler"

local MOST_THREADS = 1024
local KINDS = { pool = C.SCHEDULER_POOL, sticky = C.SCHEDULER_STICKY, io = C.SCHEDULER_IO }

---@class eddy.Scheduler
---@field name string
---@field kind "main"|"immediate"|"pool"|"sticky"|"io"
---@field threads integer
---@field lanes integer how many cells `lane` and `place_key` choose from
---@field private handle ffi.cdata*|false false if it has no cells of its own
---@field private cells table<integer, integer> by lane
local Scheduler = {}
Scheduler.__index = Scheduler

local scheduler = {}

local has_cells = true

---From now on every scheduler runs its work in the main cell.
function scheduler.keep_to_one_cell() has_cells = false end

---@return boolean # whether schedulers have cells of their own
function scheduler.has_cells() return has_cells end

---@param name string
---@param kind string
---@param threads? integer
---@return eddy.Scheduler
local function new(name, kind, threads)
  threads = KINDS[kind] and (threads or tonumber(invocation.value "threads") or C.scheduler_cores()) or 1
  local handle = KINDS[kind] and has_cells and C.scheduler_named(cell.runtime, name, KINDS[kind], threads)
  local lanes = handle and C.scheduler_lanes(handle) or 1
  return setmetatable(
    { name = name, kind = kind, threads = threads, lanes = lanes, handle = handle or false, cells = {} },
    Scheduler
  )
end

---@type table<string, eddy.Scheduler|false>
local built_in = { main = false, immediate = false, pool = false, sticky = false, io = false }

local REFUSALS = {
  [C.SCHEDULER_NO_CELLS] = "the process has 4,096 cells, which is the most",
  [C.SCHEDULER_NO_DESCRIPTORS] = "the process may open too few files for one more cell; raise ulimit -n",
}

---@private
---@param id integer
---@return integer
function Scheduler:started(id)
  return id >= 0 and id or errors.raise("full", 'scheduler "%s": %s', self.name, REFUSALS[id])
end

---@param lane integer from 0, below `lanes`
---@return integer cell_id
function Scheduler:lane(lane)
  if not self.handle then return self.kind == "immediate" and cell.id or 0 end
  self.cells[lane] = self.cells[lane] or self:started(C.scheduler_lane(self.handle, lane))
  return self.cells[lane]
end

---@param key string|number|boolean|ffi.cdata* as `field.check_key` gives it
---@param count? integer how many of the lanes to use; default: all
---@return integer lane the same in every cell
function Scheduler:lane_of_key(key, count)
  return self.handle and hash.place_of(type(key) == "table" and "" or key, count or self.lanes) or 0
end

---@param key string|number|boolean|ffi.cdata*
---@return integer cell_id the same in every cell
function Scheduler:place_key(key) return self:lane(self:lane_of_key(key)) end

---The cell for one more actor.
---@return integer cell_id
function Scheduler:place() return self.handle and self:started(C.scheduler_place(self.handle)) or self:lane(0) end

---What `place` put on that cell is gone. Call it once, from any cell.
---@param cell_id integer
function Scheduler:leave(cell_id)
  if self.handle then C.scheduler_leave(self.handle, cell_id) end
end

---An option's check. It gives the name, which is plain data; `resolve` it once everything is declared.
---@type eddy.Check
function scheduler.check(value)
  if getmetatable(value) == Scheduler then return value.name end
  return options.name(value), "a scheduler or its name"
end

---@param given string|eddy.Scheduler
---@return eddy.Scheduler
function scheduler.resolve(given)
  local name = type(given) == "table" and given.name or given --[[@as string]]
  if built_in[name] == false then built_in[name] = new(name, name) end
  local found = built_in[name] or declarations.find("scheduler", name)
  if found then return found end
  local known = {}
  for _, names in ipairs { built_in, declarations.all "scheduler" } do
    for other in pairs(names) do
      known[other] = true
    end
  end
  return errors.raise("invalid", "unknown scheduler %s", options.unknown(name, known))
end

---The cell for eddy's own work that no handler may hold up. It loads no app.
---@return integer cell_id
function scheduler.service_cell()
  local id = C.scheduler_lane(C.scheduler_named(cell.runtime, "", C.SCHEDULER_SERVICE, 1), 0)
  return id >= 0 and id or errors.raise("full", "%s", REFUSALS[id])
end

local SCHEMA = { kind = options.one_of("pool", "sticky"), threads = options.count_up_to(MOST_THREADS) }

---Declares a scheduler with threads of its own.
---@param name string
---@param given? { threads?: integer, kind?: "pool"|"sticky" } defaults: as `--threads`, and "pool"
---@return eddy.Scheduler
function scheduler.declare(name, given)
  local what = declarations.claim("scheduler", name)
  if built_in[name] ~= nil then errors.raise("invalid", "%s is built in; choose another name", what) end
  local checked = options.check(what, given, SCHEMA)
  return declarations.add("scheduler", name, new(name, checked.kind or "pool", checked.threads))
end

return scheduler
