local served = require "spec.support.served"

-- `reload SED_SCRIPT` edits the app and waits for the outcome.
local RELOAD = [[
  reloads=0
  reload() {
    sed -i "$1" app.lua; kill -HUP $app; reloads=$((reloads + 1))
    await "[ \$(grep -c 'reloaded\|reload failed' app.log) = $reloads ]"
  }
]]

describe("a reload", function()
  for _, scheduler in ipairs { "main", "pool" } do
    it("swaps routes under an open connection on " .. scheduler .. ", and is refused a port that is taken", function()
      local lines, result = served.shell('http.server("web", { listen = 0, scheduler = "' .. scheduler .. [[",
          routes = { ["/"] = function() return "old\n" end } })]], RELOAD .. [[
          exec 3<>/dev/tcp/127.0.0.1/$port
          ask() { printf 'GET / HTTP/1.1\r\nHost: localhost\r\n\r\n' >&3; grep -m1 -E '^(old|new)' <&3; }
          ask; reload s/old/new/; ask
          cp app.lua other.lua; start other other.lua
          reload "s/listen = 0/listen = $port/; s/new/old/"; ask; vacate
          reload ""; curl -s $url/; cat <&3]])
      assert.same({ "old", "new", "new", "old" }, lines)
      assert.matches("reload failed, and nothing has changed: io: [^\n]*address already in use", result.log)
    end)
  end

  describe("beside an HTTP source", function()
    -- $shared is a free port; `become CODE` reloads with that as the rest of the app.
    local TOOLS = RELOAD
      .. [[
      cp app.lua base.lua
      free() { start spare base.lua; vacate; }
      become() {
        { cat base.lua; echo "
          local function route(name, key, scheduler)
            local routes = { [key] = function() return name .. '\n' end }
            http.server(name, { listen = $shared, routes = routes, scheduler = scheduler })
          end
          local function loop(name)
            eddy.loop(name, { from = 'http://:$shared/in', script = function() return name end })
          end
          $1"; } >app.lua
        reload ""; opened
      }
      post() { curl -s 127.0.0.1:$shared/${1:-in} -d 1; }
      free; shared=$port
    ]]
    local BASE = 'http.server("base", { listen = 0, routes = {} })\n'

    it("is refused whatever clashes with it", function()
      local lines, result = served.shell(BASE, TOOLS .. [[
        become "loop 'a'"; post
        become "loop 'a'; route('web', 'POST /in')"
        become "loop 'a'; loop 'b'"
        become "loop 'a'; route('web', '/other', 'pool')"
        become "loop 'a'; eddy.net.server('raw', { listen = $shared, handler = print })"
        post
        start other base.lua; kept=$shared; shared=$port; become "loop 'a'"; kill $pid; wait $pid
        shared=$kept; post]])
      assert.same({ { '"a"', '"a"', '"a"' }, 0 }, { lines, result.status })
      local reasons = { "same requests", "same requests", "has a scheduler", "not speak HTTP", "already in use" }
      assert.matches("nothing has changed[^\n]*" .. table.concat(reasons, ".*nothing has changed[^\n]*"), result.log)
    end)

    it("moves a route between sources and servers", function()
      local lines, result = served.shell(BASE, TOOLS .. [[
        become "loop 'a'"; post
        become "route('one', 'POST /in'); route('two', 'POST /other')"; post
        become "route('one', 'POST /other'); route('two', 'POST /in')"; post; post other
        become "loop 'b'"; post
        become "route('three', 'POST /in', 'pool')"; post
        become "loop 'c'"; post]])
      assert.same({ { '"a"', "one", "two", "one", '"b"', "three", '"c"' }, 0 }, { lines, result.status })
    end)
  end)

  it("keeps an HTTP source listening", function()
    local script = RELOAD .. "curl -s $url -d 1; reload s/old/new/; curl -s $url -d 2"
    local lines = served.shell('return function(n) return "old" .. n end', script, { flags = "--from http://:0/" })
    assert.same({ '"old1"', '"new2"' }, lines)
  end)

  it("gives a publisher that is running the new subscribers, and keeps a feed's clients", function()
    local lines, result = served.shell(
      [[
      local Slots = eddy.channel("Slots", { on_slot = { "string" } })
      Slots:subscribe("old", { on_slot = function(slot) print("old", slot) end })
      local held = eddy.state("held", { slots = Slots:publisher() })
      http.server("web", { listen = 0, routes = {
        ["/slots"] = http.feed(Slots), ["/:slot"] = function(request) held.slots.on_slot(request.params.slot) end,
      } })]],
      RELOAD
        .. [[
      curl -sN $url/slots -H 'Accept: text/event-stream' >events &
      await '[ -s events ]'
      reload ''; curl -s $url/a; reload 's/"old"/"new"/g'; curl -s $url/b
      reload 's/"new"/"broken"/g; $ a error "no"'; curl -s $url/c
      await 'grep -q \"c\" events'; grep -c ^data events]]
    )
    assert.same({ { "3" }, { "old\ta", "new\tb", "new\tc" } }, { lines, result.printed })
    assert.matches("^[^\n]*no declaration changed", result.log)
  end)
end)
