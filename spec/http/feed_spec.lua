local run = require "spec.support.run"
local served = require "spec.support.served"

local function app(settings)
  return [[
    local Chat = eddy.channel("Chat", { say = { "any" } })
    local chat = Chat:publisher()
    http.server("web", { listen = 0, ]] .. (settings or "") .. [[ routes = {
      ["GET /"] = function()
        return http.response(200, eddy.fs.read "page.html", { ["content-type"] = "text/html" })
      end,
      ["GET /chat"] = http.feed(Chat, { receive = function(message) chat.say(message) end }),
      ["POST /flood"] = function() for n = 1, 400 do chat.say(("x"):rep(1e5)) end end,
      ["POST /last"] = function() eddy.shutdown(); eddy.sleep(20); chat.say "last" end,
    } })]]
end

local function frame(argument) return '{"channel":"Chat","method":"say","args":[' .. argument .. "]}" end

describe("a feed", function()
  for _, settings in ipairs { "", 'scheduler = "pool",' } do
    it("gives the same frames on each transport, up to the last of a drain " .. settings, function()
      local lines, result = served.node(
        app(settings),
        [[
        const socket = await websocket('/chat');
        const events = await fetch(`${url}/chat`, { headers: { accept: 'text/event-stream' } });
        const { cursor } = JSON.parse(await text('/chat?after=now'));
        const polled = text(`/chat?after=${cursor}`);
        socket.send('{"n":1}');
        say(JSON.stringify(JSON.parse(await polled).frames));
        await text('/chat', { method: 'POST', body: 'plain' });
        await until(() => socket.got.length === 2);
        say(JSON.parse(await text(`/chat?after=${cursor}`)).frames.length);
        await text('/last', { method: 'POST' });
        say(await socket.gone, socket.got);
        say((await events.text()).match(/(?<=^data: ).*/gm));]]
      )
      local all = table.concat({ frame '{"n":1}', frame '"plain"', frame '"last"' }, ",")
      assert.same({ "[" .. frame '{"n":1}' .. "]", "2", "1001 " .. all, all }, lines)
      assert.same({ 0, "" }, { result.status, result.log })
    end)
  end

  it("gives receive what had come before a shutdown", function()
    local _, result = served.node(
      [[
      local Chat, gate, open = eddy.channel("Chat", { say = {} }), eddy.future()
      http.server("web", { listen = 0, routes = {
        ["GET /chat"] = http.feed(Chat, { receive = function(n) gate:await(); print(n) end }),
        ["POST /stop"] = function() eddy.shutdown(); open() end,
      } })]],
      [[
      const socket = await websocket('/chat');
      for (const n of [1, 2, 3]) socket.send(String(n));
      await new Promise((done) => socket.once('pong', done).ping());
      await text('/stop', { method: 'POST' });
      await socket.gone;]]
    )
    assert.same({ "1", "2", "3" }, result.printed)
  end)

  it("drops a client that falls too far behind, and tells one that comes back", function()
    local lines = served.node(
      app(),
      [[
      const slow = await websocket('/chat?after=now');
      await until(() => slow.got.length === 1);
      slow.pause();
      await text('/flood', { method: 'POST' });
      const { cursor } = JSON.parse(slow.got[0]);
      await until(async () => JSON.parse(await text(`/chat?after=${cursor}`)).missed);
      await until(async () => JSON.parse(await text('/chat?after=now')).cursor.endsWith('-400'));
      slow.resume();
      say(await slow.gone, slow.got.length < 400);]]
    )
    assert.same({ "1013 true" }, lines)
  end)

  it("works in Chromium on each transport, falls back, and resumes after a break", function()
    local lines, result = served.shell(app(), "node browser.js", {
      files = {
        ["page.html"] = run.read "spec/support/feed_page.html",
        ["browser.js"] = run.read "spec/support/browser.js",
        ["chromium.js"] = run.read "spec/support/chromium.js",
      },
      seconds = 120,
    })
    assert.same({
      "websocket: first,missed meanwhile,second",
      "sse: first,missed meanwhile,second",
      "poll: first,missed meanwhile,second",
      "another origin: refused",
    }, lines)
    assert.equal("", result.log)
  end)
end)
