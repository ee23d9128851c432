local run = require "spec.support.run"

-- `block` returns only once the file "release" exists, so a caller that it held could never make that file.
local BLOCK = [[
  local ffi = require "ffi"
  ffi.cdef "int usleep(unsigned); int access(const char *, int);"
  local function block()
    while ffi.C.access("release", 0) ~= 0 do ffi.C.usleep(2000) end
    return "late"
  end
]]

describe("a timeout on the io scheduler", function()
  it("frees the caller of a blocking call, and drops its late result", function()
    local lines = run.output(BLOCK .. [[
      local script = eddy.script("s", block, { scheduler = "io", timeout = 20 })
      eddy.main(function()
        print(select(2, pcall(script.call, script, 1)).message)
        script:run(2, print, function(err)
          print(err.kind)
          eddy.fs.write("release", "")
        end)
      end)]], { flags = "", seconds = 20 })
    assert.same({ "the script timed out after 20ms", "timeout" }, lines)
  end)

  it("lets a loop retry the event and go on with the next", function()
    local lines = run.output(BLOCK .. [[
      eddy.loop("l", { scheduler = "io", timeout = "200ms", attempts = 2, backoff = 1, concurrency = 1,
        script = function(n)
          if n == 1 and eddy.event().attempt == 1 then return block() end
          if n == 2 then eddy.fs.write("release", "") end
          return n
        end })]], { flags = "--log-level error", input = { 1, 2 }, seconds = 20 })
    assert.same({ "1", "2" }, lines)
  end)

  it("does not count the time that a script waits for its thread", function()
    local lines = run.output(BLOCK .. [[
      local function nap() return ffi.C.usleep(50000) end
      local script = eddy.script("s", nap, { scheduler = "io", timeout = "500ms" })
      eddy.main(function()
        local calls = {}
        -- That is 14 for each of the scheduler's threads.
        for index = 1, 14 * 64 do calls[index] = index end
        print(#eddy.flow.map(calls, function(n) return script:call(n) end))
      end)]], { flags = "" })
    assert.same({ "896" }, lines)
  end)
end)
