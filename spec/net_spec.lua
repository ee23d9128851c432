local eddy = require "eddy"
local served = require "spec.support.served"

describe("eddy.net", function()
  local function with_server(handler, use)
    local server = eddy.net.server("test", { listen = 0, handler = handler })
    finally(function() server:stop() end)
    use(server:address())
  end

  it("reads lines, exact sizes and the rest", function()
    with_server(function(stream) stream:write("one\r\n\n" .. ("x"):rep(3e5) .. "\nabcdefg") end, function(address)
      local stream = eddy.net.connect(address)
      assert.same({ "one", "", 3e5 }, { stream:read_line(), stream:read_line(), #stream:read_line() })
      assert.same({ "abc", address }, { stream:read(3), stream.peer })
      assert.matches("ended after 4 of 5 bytes", select(2, pcall(stream.read, stream, 5)).message)
      assert.equal("defg", stream:read_line())
      assert.is_nil(stream:read())
    end)
  end)

  it("carries more than its buffers hold, and reads on after finishing", function()
    with_server(function(stream)
      local size = 0
      for data in function() return stream:read() end do
        size = size + #data
      end
      stream:write(tostring(size))
    end, function(address)
      local stream = eddy.net.connect(address:gsub("127.0.0.1", "localhost"), nil)
      for _ = 1, 200 do
        stream:write(("x"):rep(1e5))
      end
      stream:finish()
      assert.equal("20000000", stream:read_line())
      assert.equal("io", select(2, pcall(stream.write, stream, "more")).kind)
    end)
  end)

  it("gives each line whole to one of several readers", function()
    with_server(function(stream)
      for line in stream:lines() do
        stream:write((line:gsub("|", "\n")))
      end
    end, function(address)
      local stream = eddy.net.connect(address)
      stream:write("a|" .. ("x"):rep(1000) .. "\n")
      stream:read_line()
      local readers = {}
      for number = 1, 3 do
        readers[number] = eddy.task(stream.read_line, stream)
      end
      stream:write "|b|c\n"
      assert.same({ 1000, "b" }, { #readers[1]:await(), readers[2]:await() })
      stream:write "d|\n"
      assert.equal("cd", readers[3]:await())
    end)
  end)

  it("keeps a read's timeout while another handler finishes the stream", function()
    local result = require("spec.support.run").app(
      [[local gate, open = eddy.future()
      local server = eddy.net.server("mute", { listen = 0, handler = function() gate:await() end })
      eddy.main(function()
        local stream = eddy.net.connect(server:address(), { timeout = 500 })
        eddy.task(stream.finish, stream)
        print(select(2, pcall(stream.read, stream)).kind)
        open(); server:stop()
      end)]],
      { flags = "" }
    )
    assert.same({ "timeout" }, result.lines)
  end)

  it("raises for a refused connection, a silent peer and a bad address", function()
    with_server(function(stream) stream:read() end, function(address)
      local stream = eddy.net.connect(address, { timeout = 200 })
      assert.equal("timeout", select(2, pcall(stream.read, stream)).kind)
      stream:close()
    end)
    local gone = eddy.net.server("gone", { listen = 0, handler = print })
    gone:stop()
    assert.matches("connection refused", select(2, pcall(eddy.net.connect, gone:address())).message)
    assert.equal("invalid", select(2, pcall(eddy.net.connect, "nowhere")).kind)
  end)

  it("serves Node from a pool, and ends its readers at a shutdown", function()
    local lines, result = served.node(
      [[
      eddy.net.server("upper", { listen = 0, scheduler = "pool", handler = function(stream)
        for line in stream:lines() do stream:write(assert(line ~= "fail" and line):upper() .. "\n") end
        stream:write "END"
      end })]],
      [[
      say(JSON.stringify([await exchange('a\nb'), await exchange('c\nfail\nd\n')]));
      const socket = await connect();
      socket.write('e\n');
      await until(() => socket.text);
      terminate();
      await socket.gone;
      say(JSON.stringify(socket.text));]]
    )
    assert.same({ '["A\\nB\\nEND","C\\n"]', '"E\\nEND"' }, lines)
    assert.matches('TCP server "upper": the handler failed', result.log)
  end)

  it("can post from a dropped stream's finalizer while a notice is being read", function()
    local result = require("spec.support.run").app [[
      local cell, C = require "eddy.runtime.cell", require("ffi").C
      eddy.main(function()
        local token = cell.listen(function() end)
        C.cell_post(cell.handle, token, 7, nil)
        local notice = C.cell_take_notice(cell.handle)
        local before = notice.token
        for _ = 1, 1000 do C.cell_post(cell.handle, token, 0, nil) end
        print(notice.token == before)
      end)]]
    assert.same({ "true" }, result.lines)
  end)
end)

it("finds two servers that need one port, however their hosts are written", function()
  local source = [[for _, host in ipairs(eddy.args) do
    eddy.net.server(host, { listen = host .. ":9", handler = print })
  end]]
  for hosts, clashes in pairs {
    ["localhost 127.0.0.1"] = true,
    ["127.0.0.2 0.0.0.0"] = true,
    ["127.0.0.1 127.0.0.2"] = false,
  } do
    local result = require("spec.support.run").app(source, { shell = "eddy check app.lua -- " .. hosts })
    assert.equal(clashes, result.stderr:find "need the same port" ~= nil, result.stderr)
  end
end)
