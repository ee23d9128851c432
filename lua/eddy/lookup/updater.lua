-- Fills a lookup's rows and keeps them up to date, on the main cell.
--
-- A source that can be read again is read whole, aside, and then swapped in. Any other changes the rows event by event.
local Reading = require "eddy.lookup.reading"
local clock = require "eddy.runtime.clock"
local contract = require "eddy.stream.contract"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local field = require "eddy.value.field"
local lifecycle = require "eddy.runtime.lifecycle"
local log = require "eddy.runtime.log"
local C = require("eddy.base.host").bind "lookup/rows"

-- A file is read again once it has looked the same at two checks in a row, so that a writer can finish.
local CHECK_MS = 250

---@class eddy.LookupUpdater
---@field private settings eddy.LookupSettings
---@field private is_read_whole boolean
---@field private aside ffi.cdata*|false rows that no cell sees yet
---@field private shared ffi.cdata*|false
---@field private reading eddy.LookupReading|false
---@field private version string|false of the last reading, also if that failed
---@field private seen_version string|false at the last check
---@field private read_at number
---@field private alarm eddy.Alarm|false
---@field private is_stopped boolean
local Updater = {}
Updater.__index = Updater

---@type table<eddy.LookupUpdater, true>
local running = {}

---@param settings eddy.LookupSettings
---@return eddy.LookupUpdater
function Updater.new(settings)
  local has_versions = true
  for _, leaf in ipairs(contract.leaves(settings.from)) do
    has_versions = has_versions and leaf.version ~= nil
  end
  local self = { settings = settings, is_read_whole = has_versions or settings.refresh ~= nil, is_stopped = false }
  self.aside, self.shared, self.reading, self.alarm = false, false, false, false
  self.version, self.seen_version, self.read_at = false, false, 0
  running[self] = true
  return setmetatable(self, Updater)
end

---@private
---@return string
function Updater:present_version()
  local parts = {}
  for _, leaf in ipairs(contract.leaves(self.settings.from)) do
    -- An error, such as that the file is gone, is a version too.
    if leaf.version then parts[#parts + 1] = tostring(select(2, pcall(leaf.version, leaf))) end
  end
  return table.concat(parts, "\n")
end

---@private
function Updater:drop_aside()
  if self.reading then self.reading:close() end
  if self.aside then C.rows_free(self.aside) end
  self.aside, self.reading = false, false
end

---Reads the source into new rows, to its end or to the end of its backlog.
---@private
function Updater:read_aside()
  local settings, from = self.settings, self.settings.from
  self.version, self.read_at = self:present_version(), clock.steady()
  local stored = from.durable and require("eddy.lookup.stored_rows").open(settings)
  self.aside = C.rows_new()
  if stored then stored:restore(self.aside, settings.key) end
  if self.is_stopped then error(lifecycle.cancellation()) end
  local reading = Reading.new(settings, self.aside, { stored = stored, is_strict = self.is_read_whole })
  self.reading = reading
  reading:open()
  if reading:run(from.live or false) then self.reading = false end
  if self.is_stopped then error(lifecycle.cancellation()) end
  -- An export that has failed, or has only just begun, leaves such a file.
  if self.shared and reading:is_blank() and C.rows_count(self.shared) > 0 then
    error(errors.bare("invalid", "the file is empty; for no rows, write [] or a CSV header"))
  end
  if self.is_read_whole and reading.keyless > 0 and C.rows_count(self.aside) == 0 then
    local cause = settings.key and "no row has a key in " .. field.name(settings.key) or "it needs the option key"
    error(errors.bare("invalid", cause))
  end
end

---Waits, and raises if the source cannot be read.
function Updater:load()
  local ok, err = xpcall(self.read_aside, errors.capture, self)
  if ok then return end
  self:stop()
  self:drop_aside()
  err = errors.capture(err)
  error(lifecycle.caused(err) and err or errors.bare(err.kind, ("%s: %s"):format(self.settings.what, err.message)))
end

---@private
function Updater:swap_in()
  C.rows_swap(self.shared, self.aside)
  C.rows_free(self.aside)
  self.aside = false
end

---@private
function Updater:read_again()
  local ok, err = xpcall(self.read_aside, errors.capture, self)
  if ok and self:present_version() ~= self.version then return self:drop_aside() end
  if ok and not self.is_stopped then return self:swap_in() end
  self:drop_aside()
  if self.is_stopped or lifecycle.caused(errors.capture(err)) then return end
  local cause = errors.capture(err).message
  log.warn(("%s keeps its rows, as its source could not be read again: %s"):format(self.settings.what, cause))
end

---@private
function Updater:check()
  local version, refresh = self:present_version(), self.settings.refresh
  local has_changed = version ~= self.version and version == self.seen_version
  self.seen_version = version
  if not self.is_stopped and (has_changed or refresh and clock.steady() - self.read_at >= refresh) then
    self:read_again()
  end
  self:schedule_check()
end

---@private
function Updater:schedule_check()
  local refresh = self.settings.refresh
  local delay_ms = refresh and math.max(self.read_at + refresh - clock.steady(), 1) or CHECK_MS
  if self.version ~= "" then delay_ms = math.min(delay_ms, CHECK_MS) end
  self.alarm = not self.is_stopped
    and clock.alarm(delay_ms, function()
      self.alarm = false
      fiber.spawn_internal(self.check, self)
    end, nil, true)
end

---@private
---@param reading eddy.LookupReading
function Updater:follow(reading)
  local standby = require "eddy.lookup.standby"
  standby.add(reading)
  local ok, err = xpcall(reading.run, errors.capture, reading, false)
  standby.remove(reading)
  reading:close()
  -- Going on with rows that no longer change would give wrong results.
  if not ok then lifecycle.abort(self.settings.what .. ": the source failed", errors.capture(err)) end
end

---Lets every cell see what `load` has read, and keeps that up to date.
---@param shared ffi.cdata*
function Updater:publish(shared)
  self.shared = shared
  self:swap_in()
  if self.is_read_whole then return self:schedule_check() end
  if not self.reading then return end
  self.reading.rows = shared
  fiber.spawn_internal(self.follow, self, self.reading)
end

function Updater:stop()
  self.is_stopped, running[self] = true, nil
  if self.alarm then clock.clear(self.alarm) end
  self.alarm = false
  if self.reading then self.reading:close() end
  -- Otherwise the fiber that is reading into them frees them.
  if not self.shared and not self.reading then self:drop_aside() end
end

local function stop_all()
  for updater in pairs(running) do
    updater:stop()
  end
end

lifecycle.on("drain", stop_all)
lifecycle.on("stop", stop_all)

return Updater
