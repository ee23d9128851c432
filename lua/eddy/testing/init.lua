-- `eddy.testing`: for specs under `eddy test`, where time is virtual.
local cell = require "eddy.runtime.cell"
local declarations = require "eddy.runtime.declarations"
local duration = require "eddy.base.duration"
local errors = require "eddy.base.errors"
local idle = require "eddy.testing.idle"
local options = require "eddy.base.options"
local wait = require "eddy.runtime.wait"

if not (declarations.immediate and cell.is_virtual) then errors.raise("invalid", "eddy.testing needs `eddy test`") end

local testing = {}

---Runs all that can run, real I/O included, without letting time pass.
function testing.settle() idle.await "testing.settle" end

---Lets that much time pass, at once, and settles.
---@param time eddy.Duration
function testing.advance(time)
  wait.sleep(duration.check(time, "testing.advance"), "testing.advance")
  idle.await "testing.advance"
end

---@class eddy.TestFailure the record that `failed` would get, with its error's fields at hand
---@field kind eddy.ErrorKind
---@field message string
---@field error { kind: eddy.ErrorKind, message: string }
---@field event any
---@field id integer its place among the events

---Runs the events through a loop until its input has ended and all is done, letting time pass as needed.
---@param script any a function, a rule, an `eddy.script`, or a list of them
---@param events any[]
---@param given? table more of the loop's options, such as `attempts` or `key`
---@return any[] results as they were written
---@return eddy.TestFailure[] failures
function testing.feed(script, events, given)
  if given ~= nil then options.argument("testing.feed: the options", options.table, given) end
  return require "eddy.testing.feed"(script, events, given or {})
end

---An actor that keeps what it is sent.
---@return eddy.Probe
function testing.probe() return require "eddy.testing.probe"() end

return testing
