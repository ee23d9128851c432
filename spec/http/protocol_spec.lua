local served = require "spec.support.served"

local APP = [[
  local web
  web = http.server("web", { listen = 0, routes = {
    ["GET /text"] = function() return "twelve bytes" end,
    ["GET /proxy"] = function(request)
      local reply = http.request { method = request.method, url = web:url() .. "/text" }
      return http.response(reply.status, reply.body, reply.headers)
    end,
    ["GET /reset"] = function() return http.response(205, "a body") end,
    ["POST /form"] = function(request) return request:form() end,
    ["GET /close"] = http.websocket(function(socket)
      for _, code in ipairs { 999, 1004, 1005, 1006, 1015, 2000, 5000, 1000.5 } do
        assert(not pcall(socket.close, socket, code), code)
      end
      assert(not pcall(socket.close, socket, 1000, "\255"))
      socket:close(4000, "é")
    end),
  } })
]]

describe("an HTTP server", function()
  it("needs exactly one Host, unless the request is HTTP/1.0", function()
    local lines = served.node(
      APP,
      [[const twice = 'Host: a\r\nhost: a\r\n';
      for (const rest of ['1\r\n', `1\r\n${twice}`, `0\r\n${twice}`, '0\r\n', '1\r\nHOST: a\r\n'])
        say(statuses(await exchange(`GET /text HTTP/1.${rest}\r\n`)));]]
    )
    assert.same({ "400", "400", "400", "200", "200" }, lines)
  end)

  it("sends no body with a 205, and the real length for a HEAD that it passes on", function()
    local lines = served.shell(
      APP,
      [[curl -s -w '%{http_code} %{size_download}\n' $url/reset
      for flag in -I -i; do curl -s $flag $url/proxy | grep -i content-length | tr -d '\r'; done]]
    )
    assert.same({ "205 0", "content-length: 12", "content-length: 12" }, lines)
  end)

  it("reads a form, and refuses a multipart one", function()
    local lines = served.shell(
      APP,
      [[curl -s $url/form -d 'text=a+b%26%C3%A9&empty='; echo; curl -s -o /dev/null -w '%{http_code}\n' $url/form -F a=b]]
    )
    assert.same({ '{"empty":"","text":"a b&é"}', "400" }, lines)
  end)

  it("closes a WebSocket only with a code and a reason that the protocol allows", function()
    local lines, app = served.node(
      APP,
      [[const socket = new (require('ws'))(`ws://127.0.0.1:${process.env.port}/close`);
      say((await require('node:events').once(socket, 'close')).join(' '));]]
    )
    assert.same({ { "4000 é" }, "" }, { lines, app.log })
  end)
end)
