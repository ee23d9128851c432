local eddy = require "eddy"
local hosted = require "spec.support.hosted"
local raised = require("spec.support.scratch").raised
local run = require "spec.support.run"

describe("a user's metric", function()
  it("counts, keeps a level, or observes", function()
    local counter, gauge = eddy.counter "visits", eddy.gauge "level"
    local histogram = eddy.histogram("size_bytes", { buckets = { 1, 10 } })
    counter:add()
    eddy.counter("visits_total"):add(2.5)
    gauge:set(5)
    gauge:add(-7)
    histogram:observe(1)
    histogram:observe(50)
    assert.same({ 3.5, -2, 2, 51 }, { counter:value(), gauge:value(), histogram:value() })
  end)

  for round = 1, 2 do
    it("starts each test at 0, round " .. round, function()
      eddy.counter("rounds"):add()
      eddy.histogram("round_seconds"):observe(100)
      assert.same({ 1, 1, 100 }, { eddy.counter("rounds"):value(), eddy.histogram("round_seconds"):value() })
    end)
  end

  it("has a series for each set of label values", function()
    local requests = eddy.counter("requests", { labels = { "method", "status" } })
    requests:with("GET", 200):add()
    requests:with("GET", "200"):add()
    requests:with("GET", 404):add()
    assert.same({ 2, 1 }, { requests:with("GET", 200):value(), requests:with("GET", 404):value() })
    assert.matches("has labels", raised(requests.add, requests).message)
    assert.matches("each of 2 labels; got 1", raised(requests.with, requests, "GET").message)
    assert.matches("the label status must be", raised(requests.with, requests, "GET", nil).message)
  end)

  it("refuses what Prometheus could not take", function()
    local counter = eddy.counter "strict"
    eddy.histogram "taken"
    for expected, call in pairs {
      ["made of letters"] = function() eddy.counter "a-b" end,
      ["nor with eddy_"] = function() eddy.gauge "eddy_actors" end,
      ["different names"] = function() eddy.counter("c", { labels = { "a", "a" } }) end,
      ["that rise"] = function() eddy.histogram("h", { buckets = { 2, 1 } }) end,
      ['did you mean "labels"'] = function() eddy.gauge("g", { label = {} }) end,
      ["another type"] = function() eddy.gauge "strict_total" end,
      ["has that name"] = function() eddy.gauge "taken_count" end,
      ["from 0 up; got %-1"] = function() counter:add(-1) end,
      ["from 0 up; got nan"] = function() counter:add(0 / 0) end,
      ["with a colon"] = function() counter.add(1) end,
    } do
      assert.matches(expected, raised(call).message)
    end
  end)

  it("folds the series past its limit into one, and warns once", function()
    local result = run.app [[
      local users = eddy.counter("users", { labels = { "id" } })
      eddy.main(function()
        for id = 1, 10500 do users:with(id):add() end
        print(users:with(10000):value(), users:with("(other)"):value())
      end)
    ]]
    assert.same({ "1\t500" }, result.lines)
    assert.equal(1, #run.lines(result.stderr))
  end)

  it("adds up over cells, and loses no count", function()
    local source = [[
      local counter, gauge = eddy.counter "n", eddy.gauge "g"
      local Adder = eddy.actor("Adder", { scheduler = "sticky", otherwise = function()
        for _ = 1, 100000 do counter:add(); gauge:add(1) end
      end })
      eddy.main(function()
        eddy.flow.map({ 1, 2, 3, 4 }, function() Adder:spawn():with({ timeout = "1m" }):ask "add" end)
        print(counter:value(), gauge:value())
      end)
    ]]
    assert.same({ "400000\t400000" }, run.output(source, { flags = "--threads 4" }))
  end)
end)

describe("--metrics", function()
  local EVERYTHING = [[
    local cep = require "eddy.cep"
    local seen = eddy.counter("seen", { help = 'With \\ and\n"more".', labels = { "kind" } })
    local size = eddy.histogram("size_bytes", { buckets = { 0.1, 10 }, labels = { "kind" } })
    local Slots = eddy.channel("Slots", { on_slot = { "number" } })
    Slots:subscribe("printer", { on_slot = function(slot) assert(slot > 1) end }, { scheduler = "pool" })
    local Faulty = eddy.actor("Faulty", { init = error })
    eddy.loop('a "b"', { from = eddy.source.list { { n = 1 }, { n = 10 }, { n = 11 } }, script = function(event)
      seen:with('x\\"\n\255'):add(); size:with("k"):observe(event.n); eddy.gauge("level"):set(-0.5)
      Slots:publisher().on_slot(event.n)
    end })
    eddy.loop("ruled", { from = "queue:in", script = cep.rule("r", { on = {}, run = error }) })
    eddy.main(function() Faulty:spawn():tell "lost"; eddy.write("queue:in", {}) end)
  ]]

  it("serves text that promtool accepts, with counts that outlast a reload", function()
    local result = hosted(
      EVERYTHING,
      [[
      start app.lua --metrics 127.0.0.1:0; url=$(url)
      await "curl -s $url/metrics | grep -q 'subscriber_consumed_total.* 3'"
      await "curl -s $url/metrics | grep -q 'rule_failures_total.* 1'"
      await "curl -s $url/metrics | grep -q '^eddy_queue_ready.* 0'"; eddy reload >/dev/null
      curl -s "$url/metrics?x=1" | tee text; ]]
        .. run.quote(require("lfs").currentdir() .. "/build/promtool")
        .. " check metrics <text"
    )
    assert.equal(0, result.status, result.stderr)
    for _, line in ipairs {
      [[# HELP seen_total With \\ and\n"more".]],
      [[seen_total{kind="x\\\"\n\\xff"} 3]],
      [[size_bytes_bucket{kind="k",le="0.1"} 0]],
      [[size_bytes_bucket{kind="k",le="10"} 2]],
      [[size_bytes_bucket{kind="k",le="+Inf"} 3]],
      [[size_bytes_sum{kind="k"} 22]],
      [[level -0.5]],
      [[eddy_loop_events_total{loop="a \"b\""} 3]],
      [[eddy_loop_latency_seconds_count{loop="a \"b\""} 3]],
      [[eddy_channel_published_total{channel="Slots"} 3]],
      [[eddy_subscriber_failures_total{channel="Slots",subscriber="printer"} 1]],
      [[eddy_actor_failures_total{behaviour="Faulty"} 1]],
      [[eddy_rule_starts_total{rule="r"} 1]],
      [[eddy_queue_ready{queue="in"} 0]],
      [[# TYPE eddy_cell_memory_bytes gauge]],
    } do
      assert.matches("\n" .. line .. "\n", "\n" .. result.stdout, 1, true)
    end
  end)

  it("answers other requests with an error", function()
    local result = hosted(
      'eddy.main(function() eddy.sleep "1h" end)',
      [[
      start app.lua --metrics 0; url=$(url); status() { curl -s -o /dev/null -w '%{http_code}\n' "$@"; }
      status $url/; status -d x $url/metrics; status -X 'NOT HTTP' $url/metrics; status -I $url/healthz
      eddy run app.lua --metrics ${url#http://}; echo $?; eddy run app.lua --metrics nonsense; echo $?
    ]]
    )
    assert.same({ "404", "405", "400", "200", "2", "2" }, result.lines)
    assert.matches("cannot listen on 127.0.0.1:%d+: address already in use.*%-%-metrics must be", result.stderr)
  end)

  it(
    "does not keep a finished app alive",
    function() assert.equal(0, run.app("eddy.main(function() end)", { flags = "--metrics 0" }).status) end
  )

  it("fails /healthz while a cell is stuck, but not for a blocking call on the io scheduler", function()
    local source = [[
      local function hold(_, file) while not io.open(file) do os.execute "sleep 0.02" end end
      eddy.actor("Blocker", { scheduler = "io", otherwise = hold })
      eddy.actor("Hog", { scheduler = "pool", otherwise = hold })
      eddy.main(function() eddy.sleep "1h" end)
    ]]
    local result = hosted(
      source,
      [[
      start app.lua --metrics 0; url=$(url)
      eddy repl -e 'Blocker:spawn():tell "end"'; await "curl -s $url/metrics | grep -q 'stalled.*\"io\"} [1-9]'"
      curl -s $url/healthz
      eddy repl -e 'Hog:spawn():tell "free"'; await "! curl -sf $url/healthz >/dev/null"
      curl -s -w '%{http_code}\n' $url/healthz; touch free end; await "curl -sf $url/healthz"
    ]]
    )
    assert.matches('^ok\ncell 2 has been stuck in behaviour "Hog" for [%d.]+ s\n503\nok\n$', result.stdout)
  end)
end)
