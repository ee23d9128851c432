local eddy = require "eddy"
local http = require "eddy.http"

describe("under the virtual clock, a request to the app itself", function()
  local function serve(given)
    given.listen = 0
    given.routes = {
      ["/sleep/:ms"] = function(request)
        eddy.sleep(tonumber(request.params.ms))
        return request.params.ms
      end,
      ["/stream"] = function()
        return http.response(200, function(write)
          for count = 1, 3 do
            eddy.sleep(1000)
            write(tostring(count))
          end
        end)
      end,
    }
    return http.server("web", given):url()
  end

  it("takes as long as its handler sleeps, on new and reused connections", function()
    local url, began = serve {}, eddy.now()
    assert.same({ "2000", "500" }, { http.get(url .. "/sleep/2000").body, http.get(url .. "/sleep/500").body })
    assert.equal("123", http.get(url .. "/stream").body)
    assert.equal(5500, eddy.now() - began)
  end)

  it("as a destination, does not delay the time that on_success is given", function()
    local ended, note = eddy.future()
    local to = serve {} .. "/sleep/2000"
    eddy.loop("l", { from = eddy.source.list { 1 }, to = to, script = tostring, on_success = note })
    assert.same({ "1", 0, 2000 }, { ended:await(), select(2, ended:await()), eddy.now() })
  end)

  for concurrency, latency_ms in pairs { [1] = 100, [8] = 2000 } do
    it(("as a slow destination, keeps intake close behind %d requests at once"):format(concurrency), function()
      local done, finish = eddy.future()
      local began, count, taken, stored, lead = eddy.now(), 100 * concurrency, 0, 0, 0
      eddy.loop("l", {
        from = eddy.source.custom { next = function() return taken < count and "event" or nil end },
        to = { serve {} .. "/sleep/" .. latency_ms, concurrency = concurrency },
        script = function(event)
          taken, lead = taken + 1, math.max(lead, taken - stored)
          return event
        end,
        on_success = function()
          stored = stored + 1
          if stored == count then finish() end
        end,
      })
      done:await()
      assert.is_true(lead < count / 4, lead)
      assert.is_true(eddy.now() - began <= 103 * latency_ms)
    end)
  end

  it("by eddy.write is dropped if it is cancelled while an earlier one is stuck", function()
    local got, gate, open = {}, eddy.future()
    local function receive(request)
      gate:await()
      got[#got + 1] = request:json()
    end
    local url = http.server("web", { listen = 0, routes = { ["POST /"] = receive } }):url()
    for n = 1, 6 do
      local write = eddy.task(eddy.write, url, n)
      eddy.sleep(1000)
      if n < 5 then write:cancel() end
    end
    open()
    eddy.write(url, 7)
    assert.same({ 1, 5, 6, 7 }, got)
  end)

  it("as a destination, is not paced by the few requests that are slow", function()
    local done, finish = eddy.future()
    local began, taken, stored = eddy.now(), 0, 0
    local server = http.server(
      "tail",
      { listen = 0, routes = { ["/"] = function(request) eddy.sleep(request:json() % 40 == 0 and 1000 or 1) end } }
    )
    finally(function() server:stop() end)
    eddy.loop("l", {
      from = eddy.source.custom {
        next = function()
          taken = taken + 1
          return taken <= 800 and taken or nil
        end,
      },
      to = { server:url(), concurrency = 10 },
      script = function(number) return number end,
      on_success = function()
        stored = stored + 1
        if stored == 800 then finish() end
      end,
    })
    done:await()
    assert.is_true(eddy.now() - began < 8000, eddy.now() - began)
  end)

  it("runs beside others", function()
    local url, began = serve {}, eddy.now()
    local ends = eddy.flow.map({ 300, 100, 200 }, function(ms)
      http.get(url .. "/sleep/" .. ms)
      return eddy.now() - began
    end, 3)
    assert.same({ 300, 100, 200 }, ends)
  end)

  it("times out in virtual time, at either end", function()
    local url, began = serve { timeout = "20s" }, eddy.now()
    local _, err = pcall(http.get, url .. "/sleep/9000", { timeout = "5s" })
    assert.same({ "timeout", 5000 }, { err.kind, eddy.now() - began })
    assert.matches("/... timed out after 5s", err.message, 1, true)
    assert.equal(503, http.get(url .. "/sleep/25000", { check = false }).status)
  end)
end)

describe("under the virtual clock, a TCP client of the app itself", function()
  it("waits as long as the handler sleeps, up to its timeout", function()
    local server = eddy.net.server("echo", {
      listen = 0,
      handler = function(stream)
        for line in stream:lines() do
          eddy.sleep(tonumber(line))
          stream:write(line .. "\n")
        end
        eddy.sleep(7)
      end,
    })
    local stream, began = eddy.net.connect(server:address(), { timeout = "5s" }), eddy.now()
    stream:write "100\n2000\n6000\n"
    assert.same({ "100", 100 }, { stream:read_line(), eddy.now() - began })
    assert.same({ "2000", 2100 }, { stream:read_line(), eddy.now() - began })
    local _, err = pcall(stream.read_line, stream)
    assert.same({ "timeout", 7100 }, { err.kind, eddy.now() - began })
    stream:finish()
    assert.same({ "6000", 8100 }, { stream:read_line(), eddy.now() - began })
    assert.same({ nil, 8107 }, { stream:read_line(), eddy.now() - began })
  end)
end)
