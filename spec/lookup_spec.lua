local eddy = require "eddy"
local run = require "spec.support.run"

local USERS = "id,name,city\n1,Ada,Oslo\n007,Bo,Rome\n42,Cy,Oslo\n"
local ENRICH = 'local users = eddy.lookup("users", { %s })\n'
  .. 'eddy.loop("l", { scheduler = %q, script = function(e) return (users:get(e.id) or {}).name or "none" end })'

local function enrich(lookup, ids, given)
  given = given or {}
  given.input, given.files = {}, given.files or { ["users.csv"] = USERS }
  for index, id in ipairs(ids) do
    given.input[index] = ('{"id":%s}'):format(id)
  end
  local result = run.app(ENRICH:format(lookup, given.scheduler or "main"), given)
  result.names = table.concat(result.lines, " "):gsub('"', "")
  return result
end

-- `ask ID` gives the name that the running app has for it.
local SERVED = [[
  mkfifo in; eddy run app.lua <in >out 2>log & pid=$!; exec 3>in
  ask() { local n=$(wc -l <out); echo "{\"id\":$1}" >&3; await "[ \$(wc -l <out) -gt $n ]"; tail -1 out | tr -d '"'; }
  await '[ -e out ]'; %s
  exec 3>&-; wait $pid; echo "status $?"]]

local function serve(lookup, script, files)
  files = files or { ["users.csv"] = USERS }
  return run.app(ENRICH:format(lookup, "pool"), { files = files, shell = SERVED:format(script), keep = { "log" } })
end

describe("a lookup", function()
  for _, scheduler in ipairs { "main", "pool" } do
    it("is loaded before the first event, and knows keys as a rule does, on " .. scheduler, function()
      local ids = { 1, '"42"', 42.0, '"007"', 7, "null", "true" }
      local result = enrich('from = "users.csv", key = "id"', ids, { scheduler = scheduler })
      assert.same({ 0, "", "Ada Cy Cy Bo none none none" }, { result.status, result.stderr, result.names })
    end)
  end

  it("refuses to read a loop, which could not start before it", function()
    for _, from in ipairs { "%s", 'eddy.source.merge { "users.csv", %s }' } do
      local loop = 'eddy.loop("a", { from = "users.csv", script = function(e) return e end })'
      local result = enrich(('from = %s, key = "id"'):format(from:format(loop)), { 1 })
      assert.are_not.equal(0, result.status)
      assert.matches('lookup "users" cannot read a loop', result.stderr, 1, true)
    end
  end)

  it("takes keys of several fields, of a function and of 64 bits", function()
    assert.equal("Cy none", enrich('from = "users.csv", key = { "city", "id" }', { '["Oslo","42"]', '["Rome"]' }).names)
    assert.equal("Bo", enrich('from = "users.csv", key = function(u) return u.name:lower() end', { '"bo"' }).names)
    local files = { u = '{"id":9007199254740993,"name":"odd"}\n{"id":9007199254740992,"name":"even"}\n' }
    local ids = { "9007199254740993", '"9007199254740992"' }
    assert.equal("odd even", enrich('from = "u", key = "id"', ids, { files = files }).names)
  end)

  it("gives copies, and the last row of a key", function()
    local rows = { { id = 1, tags = { "old" } }, { id = 1, tags = { "new" } } }
    local users = eddy.lookup("users", { from = eddy.source.list(rows), key = "id" })
    users:get(1).tags[1] = "changed"
    assert.same({ { "new" }, 1 }, { users:get(1).tags, users:count() })
  end)

  for cause, text in pairs {
    ["line 2 of u: not valid JSON"] = '{"id":1}\n{"id":\n',
    ['no row has a key in "id"'] = '{"ID":1}\n',
    ["cannot .* u"] = false,
  } do
    it("stops the app from starting: " .. cause, function()
      local result = enrich('from = "u", key = "id"', { 1 }, { files = { u = text or nil } })
      assert.same({ 2, "" }, { result.status, result.stdout })
      assert.matches('lookup "users": ' .. cause, result.stderr)
    end)
  end

  it("leaves out a row that has no key, and names it", function()
    local result = enrich('from = "u.csv", key = "id"', { 2 }, { files = { ["u.csv"] = "id,name\n,Ada\n2,Bo\n" } })
    assert.equal("Bo", result.names)
    assert.matches('line 2 of u.csv has no key in "id"', result.stderr)
  end)

  it("counts towards the memory limit", function()
    local shell = [[seq 400000 | sed 's/.*/{"id":&,"name":"a long name that takes up room"}/' >u
      eddy run app.lua --memory-limit 16MB]]
    local result = enrich('from = "u", key = "id"', { 1 }, { shell = shell })
    assert.equal(2, result.status)
    assert.matches("rows pass the memory limit", result.stderr)
  end)

  it("cannot be asked at the top level", function()
    local result = run.app 'eddy.lookup("u", { from = eddy.source.list {}, key = "id" }):get(1)'
    assert.matches("call get in a handler", result.stderr)
  end)

  it("swaps in a changed file whole, and keeps its rows while the file is broken, empty or gone", function()
    local result = serve(
      'from = "u", key = "id"',
      [[ask 1; echo '{"id":2,"name":"Bo"}' >new; mv new u; await '[ $(ask 2) = Bo ]'; ask 1
        printf '{"id":3,"name":"Cy"}\n{"id' >u; await 'grep -q "line 2" log'; ask 3
        : >u; await 'grep -q "is empty" log'; rm u; await 'grep -q cannot log'; ask 2
        echo [] >u; await '[ $(ask 2) = none ]']],
      { u = '{"id":1,"name":"Ada"}\n' }
    )
    assert.same({ "Ada", "none", "none", "Bo", "status 0" }, result.lines)
  end)

  it("notices a new file with the same size and time of modification", function()
    local script = [[ask 1; echo '{"id":1,"name":"Eve"}' >new; touch -r u new; mv new u; await '[ $(ask 1) = Eve ]']]
    assert.same({ "Ada", "status 0" }, serve('from = "u", key = "id"', script, { u = '{"id":1,"name":"Ada"}\n' }).lines)
  end)

  it("is read again at each refresh", function()
    local files = { ["u.csv"] = USERS }
    local source = [[
      local calls = 0
      local function key() calls = calls + 1 return 1 end
      local users = eddy.lookup("u", { from = "u.csv", refresh = "1m", key = key })
      eddy.main(function() eddy.sleep "150s"; print(calls, users:count()) end)]]
    assert.same({ "9\t1" }, run.output(source, { files = files }))
  end)

  it("takes a new source at a reload, and keeps the old one if the new cannot be read", function()
    local result = serve(
      'from = "users.csv", key = "id"',
      [[ask 1; sed -i s/users.csv/other.csv/ app.lua; eddy reload --pid $pid >/dev/null 2>&1 || echo refused; ask 1
        printf 'id,name\n1,Di\n' >other.csv; eddy reload --pid $pid >/dev/null; ask 1]]
    )
    assert.same({ "Ada", "refused", "Ada", "Di", "status 0" }, result.lines)
  end)

  it("on a queue, reads the backlog first, outlives the process, and does not keep the process alive", function()
    local shell = [[
      push() { echo "$1" | eddy queue push users 2>/dev/null; }
      push '{"id":1,"name":"Ada"}'; push '{"id":2,"name":"Bo"}'; push '{"id":1,"name":"Al"}'
      eddy run app.lua <.in; push '{"id":2,"name":"Bea"}'; eddy run app.lua <.in
      sed -i 's/key = "id"/key = "name"/' app.lua; for _ in 1 2; do echo '{"id":"Al"}{"id":1}' | eddy run app.lua; done]]
    local result = enrich('from = "queue:users", key = "id"', { 1, 2 }, { shell = shell })
    assert.same({ "", "Al Bo Al Bea Al none Al none" }, { result.stderr, result.names })
  end)

  it("follows a live source, and leaves out only an event that is broken", function()
    local result = serve(
      'from = "u?follow=true", key = "id"',
      [[ask 1; printf 'oops\n{"id":1,"name":"Al"}\n' >>u; await '[ $(ask 1) = Al ]']],
      { u = '{"id":1,"name":"Ada"}\n' }
    )
    assert.same({ "Ada", "status 0" }, result.lines)
    assert.matches("line 2 of u: not valid JSON", result.files.log)
  end)
end)
