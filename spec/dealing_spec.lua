-- On real threads and the real clock, where slices grow large, a loop must give on a scheduler what it gives on `main`.
local run = require "spec.support.run"

local EVENTS = 6000

local APP = [[
  local seen = {}
  local function step(e, tag)
    local info = eddy.event()
    if e.act == "wait" then eddy.sleep(e.n %% 3) end
    if e.act == "emit" then eddy.emit { tag, info.id, info.raw } end
    if e.act == "fail" or e.act == "retry" and info.attempt == 1 then error(e.act, 0) end
    if %s then
      assert((seen[tag .. e.k] or 0) < e.n, "out of order")
      seen[tag .. e.k] = e.n
    end
    return e.act ~= "drop" and { tag, e.n, e.mapped } or nil
  end
  local function first(e) return step(e, "first") end
  local function second(e, success) success(step(e, "second")) end
  local function map(e)
    if e.n %% 101 == 0 then eddy.emit { "map", e.n } end
    if e.n %% 997 == 0 then eddy.sleep(1) end
    if e.n %% 1009 == 0 then error("map", 0) end
    e.mapped = true
    return e.n %% 7 ~= 0 and e or nil
  end
  eddy.loop("l", { scheduler = %q, attempts = 2, backoff = 1, failed = "failed", %s })]]

local function input_of(seed)
  math.randomseed(seed)
  local lines, acts = {}, { "wait", "emit", "fail", "retry", "drop" }
  for number = 1, EVENTS do
    local act = acts[math.random(300)] or "plain"
    lines[number] = math.random(2000) == 1 and '{"n":'
      or ('{"n":%d,"k":%d,"act":"%s"}'):format(number, math.random(40), act)
  end
  return lines
end

describe("a loop on a scheduler gives the results and failures that it gives on the main cell", function()
  for seed, options in ipairs {
    "script = first",
    "script = { first, second }, concurrency = 3",
    'script = { first, second }, key = "k"',
    'script = second, key = { "k", "none" }, concurrency = 1',
    'script = first, key = "k", ordered = false, concurrency = 16',
    "script = first, map = map",
    'script = { first, second }, map = map, key = "k", concurrency = 8',
    "script = first, key = function(e) return e.k end, on_success = function() end",
  } do
    it("with " .. options, function()
      local function outcome(scheduler)
        local source = APP:format(tostring(options:find "key =" ~= nil), scheduler, options)
        local result = run.app(source, { input = input_of(seed), flags = "--threads 2", keep = { "failed" } })
        local records = {}
        for line in result.files.failed:gmatch "[^\n]+" do
          records[#records + 1] = line
        end
        if options:find "ordered = false" then
          table.sort(result.lines)
          table.sort(records)
        end
        assert.equal(0, result.status)
        assert.is_nil(result.files.failed:find "out of order")
        return table.concat(result.lines, "\n"), records
      end
      local expected_lines, expected_records = outcome "main"
      local lines, records = outcome "pool"
      assert.is_true(#expected_records > 10 and #expected_lines > EVENTS)
      assert.same(expected_records, records)
      assert.is_true(expected_lines == lines, "the results differ")
    end)
  end
end)

describe("a loop's concurrency", function()
  for _, key in ipairs { "nil", '"k"' } do
    it("holds over all of a scheduler's cells, with the key " .. key, function()
      local source = [[
        local Meter = eddy.actor("Meter", { init = function(self) self.now, self.most = 0, 0 end, on = {
          add = function(self, n)
            self.now, self.most = self.now + n, math.max(self.most, self.now + n)
            return self.most
          end,
        } })
        local options = { scheduler = "pool", concurrency = 3, script = function(e)
          if e.n %% 500 > 8 then return end
          Meter:get "m":ask("add", 1)
          eddy.sleep(2)
          return Meter:get "m":ask("add", -1)
        end }
        options.key = %s
        eddy.loop("l", options)]]
      local input = {}
      for number = 1, 10000 do
        input[number] = ('{"n":%d,"k":%d}'):format(number, number)
      end
      local lines = run.output(source:format(key), { input = input, flags = "--threads 2" })
      table.sort(lines)
      assert.same({ 180, "3" }, { #lines, lines[#lines] })
    end)
  end
end)
