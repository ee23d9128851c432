local run = require "spec.support.run"

local CERTIFICATES = require("spec.support.served").CERTIFICATES

-- The body of `eddy.main`, with `url` and `secure` naming Node's servers, and `fails` printing an error.
local function against_node(body, set_up)
  return run.main([[
    local http, port, tls_port = require "eddy.http", ...
    local url, secure = "http://127.0.0.1:" .. port, "https://127.0.0.1:" .. tostring(tls_port)
    local function fails(...)
      local _, err = pcall(...)
      print(err.kind, (err.message:gsub(port, "PORT")))
      return err
    end
  ]] .. body, {
    files = { ["origin.js"] = run.read "spec/support/origin.js" },
    shell = (set_up or "") .. [[
      node origin.js & trap "kill $!" EXIT
      await '[ -s ports ]'
      eddy run app.lua --clock virtual -- $(cat ports)]],
  })
end

describe("the HTTP client", function()
  it("gives headers that fit a body that it has unzipped", function()
    local lines = against_node [[
      local reply = http.get(url .. "/zipped")
      print(#reply.body, reply.headers["content-encoding"], reply.headers["content-length"])]]
    assert.same({ "5000\tnil\tnil" }, lines)
  end)

  it("keeps every digit of a number in a header, a path or a process's argument", function()
    local lines = against_node [[
      for _, id in ipairs { 1234567890123456, eddy.json.integer "9007199254740993" } do
        local got = http.get(url .. "/" .. http.escape(id), { headers = { id = id } }):json()
        print(got.url, got.headers.id, eddy.process.run({ "printf", id }).stdout)
      end
      fails(http.escape, nil)]]
    assert.same({
      "/1234567890123456\t1234567890123456\t1234567890123456",
      "/9007199254740993\t9007199254740993\t9007199254740993",
      "invalid\thttp.escape takes a string or a number; got nil",
    }, lines)
  end)

  it("joins the lines of a folded header", function()
    local lines = against_node [[print(eddy.json.encode(http.get(url .. "/folded").headers))]]
    assert.same({ '{"x-a":"one two: 2"}' }, lines)
  end)

  it("sends methods, queries, headers and bodies", function()
    local lines = against_node [[
      local got = http.get(url .. "/a?x=1", { query = { q = "a b&c" }, headers = { ["X-Id"] = 7, empty = "" } }):json()
      print(got.method, got.url, got.headers["x-id"], got.headers.empty == "")
      print(http.get(url .. "/a#b?c", { query = { q = 1 } }):json().url)
      got = http.post(url, { n = 1 }):json()
      print(got.method, got.headers["content-type"], got.body)
      got = http.request({ method = "put", url = url, body = "a\0b", headers = { ["Content-Type"] = "x/y" } }):json()
      print(got.method, got.headers["content-type"], got.body == "a\0b")
      got = http.post(url):json()
      print(got.headers["content-length"], got.headers["content-type"])
      print(#http.post(url, ("x"):rep(3e6)):json().body, #http.request({ method = "HEAD", url = url }).body)
    ]]
    assert.same({
      "GET\t/a?x=1&q=a%20b%26c\t7\ttrue",
      "/a?q=1",
      'POST\tapplication/json\t{"n":1}',
      "PUT\tx/y\ttrue",
      "0\tnil",
      "3000000\t0",
    }, lines)
  end)

  it("reads headers, follows redirects, unzips and reuses its connection", function()
    local lines = against_node [[
      local reply = http.get(url .. "/moved?to=/there")
      print(reply:json().url, reply.headers["x-twice"], reply.headers["set-cookie"][2], reply.headers.location)
      print(http.get(url .. "/moved?to=/there", { redirects = false }).status, #http.get(url .. "/zipped").body)
      print(http.get(url):json().port == reply:json().port)
      print(#eddy.flow.map({ 1, 2, 3, 4, 5, 6 }, function() return http.get(url).status end))
    ]]
    assert.same({ "/there\ta, b\td=2\tnil", "302\t5000", "true", "6" }, lines)
  end)

  it("raises each kind of failure, and keeps secrets out of the message", function()
    local lines = against_node [[
      print(fails(http.get, url:gsub("//", "//me:secret@") .. "/missing?key=secret").status)
      print(http.get(url .. "/missing", { check = false }).status)
      fails(http.get, url .. "/never", { timeout = 50 })
      fails(http.get, url .. "/zipped", { max_body = 1000 })
      fails(http.get, url, { headers = { a = "b\r\nc: d" } })
      print(select(2, pcall(http.get, url .. "/cut")).kind)
      print(select(2, pcall(http.get, url .. "/moved?to=file:///dev/null")).kind)
      print(select(2, pcall(http.get, "file:///dev/null")).kind)
    ]]
    assert.same({
      "failed\tGET http://127.0.0.1:PORT/... answered 404: no such thing",
      "404",
      "404",
      "timeout\tGET http://127.0.0.1:PORT/... timed out after 50ms",
      "full\tGET http://127.0.0.1:PORT/...: the reply is over 1000 bytes (max_body)",
      'invalid\tthe header "a" holds a line break or another control character',
      "io",
      "io",
      "invalid",
    }, lines)
  end)

  it("changes the method at a redirect as a browser does", function()
    local lines = against_node [[
      for _, case in ipairs { "PUT 303", "PATCH 303", "DELETE 303", "POST 302", "PUT 301", "POST 307", "PATCH 308" } do
        local method, status = case:match "(%u+) (%d+)"
        local moved = url .. "/moved?to=/b&status=" .. status
        local got = http.request({ method = method, url = moved, body = { 1 } }):json()
        print(got.method, got.body, got.headers["content-type"])
      end
      fails(http.get, url .. "/circle")
    ]]
    assert.same({
      "GET\t\tnil",
      "GET\t\tnil",
      "GET\t\tnil",
      "GET\t\tnil",
      "PUT\t[1]\tapplication/json",
      "POST\t[1]\tapplication/json",
      "PATCH\t[1]\tapplication/json",
      "io\tGET http://127.0.0.1:PORT/...: more than 10 redirects",
    }, lines)
  end)

  it("gives credentials only to the server that they were meant for", function()
    local lines = against_node(
      [[
      local given = { headers = { ["X-Api-Key"] = "k", accept = "a/b" }, ca_file = "ca.pem" }
      for _, to in ipairs { "/b", url .. "/b", secure .. "/b", secure .. "/moved?to=" .. url } do
        local got = http.get(url:gsub("//", "//me:pw@") .. "/moved?to=" .. http.escape(to), given):json().headers
        print(got["x-api-key"], got.authorization, got.accept)
      end
      given.cert_file, given.key_file = "client.pem", "client.key"
      local elsewhere = url .. "/moved?to=" .. secure .. "/who"
      print(http.get(secure .. "/moved?to=/who", given).body, http.get(elsewhere, given).body)
      given.cert_file = "server.pem"
      print(select(2, pcall(http.get, secure, given)).kind)
    ]],
      CERTIFICATES
    )
    local kept, dropped = "k\tBasic bWU6cHc=\ta/b", "nil\tnil\ta/b"
    assert.same({ kept, kept, dropped, dropped, "client\tnobody", "invalid" }, lines)
  end)

  it("keeps a webhook's path out of errors, also where the server repeats it", function()
    local lines = against_node [[
      fails(http.post, url .. "/hook/s3cret?key=s3cret", {})
      fails(http.post, url .. "/hook/s3cret\n", {})
    ]]
    assert.equal("failed\tPOST http://127.0.0.1:PORT/... answered 404: Cannot POST /...?...", lines[1])
    assert.matches('^invalid.*got "http://127.0.0.1:PORT/..."$', lines[2])
  end)

  it("sends a form, and undoes an escape", function()
    local lines = against_node [[
      local got = http.post(url, nil, { form = { text = "a b&c=é", tag = { 2, 1 }, on = true } }):json()
      print(got.method, got.headers["content-type"], got.body)
      print(http.request({ url = url, form = {} }):json().method, http.unescape(http.escape "a+b /é" .. "+%zz"))
      fails(http.post, url, "text", { form = {} })
    ]]
    assert.same({
      "POST\tapplication/x-www-form-urlencoded\ton=true&tag=2&tag=1&text=a%20b%26c%3D%C3%A9",
      "POST\ta+b /é+%zz",
      "invalid\ta request takes a body or a form, not both",
    }, lines)
  end)

  it("retries only what may succeed later, and pauses as long as the server asks", function()
    local lines = against_node [[
      local function flaky(status, retry, check)
        local began = eddy.now()
        local ok, got = pcall(http.post, url .. "/flaky?status=" .. status, "b", { retry = retry, check = check })
        print(ok, got.status, ok and got.body, math.floor((eddy.now() - began) / 1000))
      end
      flaky(503, { attempts = 5 })
      flaky(0, { backoff = 10 })
      flaky(429, { attempts = 2 })
      flaky(500, { attempts = 2 }, false)
      flaky(404, { attempts = 5 })
      fails(http.get, url .. "/never", { retry = { attempts = 2, timeout = 30 } })
    ]]
    assert.same({
      "true\t200\ttry 3 b\t40",
      "true\t200\ttry 3 b\t0",
      "false\t429\tfalse\t20",
      "true\t500\t\t20",
      "false\t404\tfalse\t0",
      "timeout\tGET http://127.0.0.1:PORT/... timed out after 30ms",
    }, lines)
  end)

  it("takes a date in Retry-After", function()
    local lines = run.main [[for _, asked in ipairs { "Thu, 01 Jan 1970 00:00:04 GMT", "soon" } do
      print(require("eddy.http.client").asked_pause_ms { headers = { ["retry-after"] = asked } })
    end]]
    assert.same({ "4000", "nil" }, lines)
  end)

  it("lets the process end once a request is cancelled", function()
    local lines = against_node [[
      local task = eddy.task(http.get, url .. "/never", { timeout = false })
      http.get(url)
      print(task:cancel())
    ]]
    assert.same({ "true" }, lines)
  end)

  it("verifies the certificate and the name, and takes no proxy to loopback", function()
    local lines = against_node(
      [[
      print(select(2, pcall(http.get, secure)).message:match "certificate problem")
      print(http.get(secure, { ca_file = "ca.pem" }).status)
      local by_name = secure:gsub("127.0.0.1", "localhost")
      print(select(2, pcall(http.get, by_name, { ca_file = "ca.pem" })).message:match "subject name")
    ]],
      CERTIFICATES .. "export https_proxy=unusable://proxy no_proxy= NO_PROXY=\n"
    )
    assert.same({ "certificate problem", "200", "subject name" }, lines)
  end)
end)
