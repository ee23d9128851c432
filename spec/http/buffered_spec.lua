local served = require "spec.support.served"

describe("max_buffered", function()
  it("bounds the bodies and messages of all connections, and lets small ones through", function()
    local lines = served.node(
      [[
      http.server("web", { listen = 0, scheduler = "sticky", max_body = 100000, max_buffered = 120000, routes = {
        ["POST /"] = function(request) return tostring(#request.body) end,
        ["/echo"] = http.websocket(function(socket) for text in socket:messages() do socket:send(#text) end end),
      } })]],
      [[
      const head = (line) => `POST / HTTP/1.1\r\nHost: localhost\r\n${line}\r\n\r\n`;
      const post = (size) => exchange(head(`Content-Length: ${size}`) + 'x'.repeat(size));
      const has_room = async () => {
        return !(await exchange(head('Expect: 100-continue\r\nContent-Length: 90000'))).includes('503');
      };
      const slow = await connect();
      slow.write(head('Content-Length: 100000') + 'x'.repeat(99999));
      await until(async () => !(await has_room()));
      const refusal = await post(100000);
      say(statuses(refusal), refusal.includes('retry-after'), statuses(await post(5000)));
      say(statuses(await exchange(`${head('Transfer-Encoding: chunked')}186a0\r\n${'x'.repeat(100000)}\r\n0\r\n\r\n`)));
      const refused = await websocket('/echo');
      refused.send('x'.repeat(100000));
      say(await refused.gone);
      slow.destroy();
      await until(has_room);

      const socket = await websocket('/echo');
      for (let count = 0; count < 3; count++) socket.send('x'.repeat(100000));
      await until(() => socket.got.length === 3);
      socket.send('x'.repeat(99999), { fin: false });
      await until(async () => !(await has_room()));
      socket.terminate();
      await until(async () => statuses(await post(100000)) === '200');
      say(statuses(await post(100000)), statuses(await post(100000)));]]
    )
    assert.same({ "503 true 200", "503", "1013", "200 200" }, lines)
  end)
end)
