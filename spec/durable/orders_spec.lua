-- Orders go through kills, reloads, deploys, rotated secrets, outages, cancels and resumes, and a model says how each
-- must end. SEED sets the order of those. `make crash-test` sets KILLS, and then there are 1,000 orders.
local nats = require "spec.support.nats"
local run = require "spec.support.run"

local SEED, IS_LONG = tonumber(os.getenv "SEED") or 1, os.getenv "KILLS" ~= nil
local FAULTS = { "kill", "deploy", "reload", "rotate", "outage", "resume", "deploy", "kill" }
local ROUNDS, EACH = IS_LONG and 40 or #FAULTS, IS_LONG and 25 or 5
local SERVICE = run.quote(require("lfs").currentdir() .. "/spec/support/payments.js")

-- Each deploy adds, removes or reorders steps, before the wait for the payment and after it.
local PLANS = {
  { { "reserve", "charge" }, { "ship" } },
  { { "check", "reserve", "charge" }, { "pack", "ship" } },
  { { "charge", "reserve" }, { "ship", "pack" } },
  { { "charge" }, { "notify" } },
}

local function app_of(plan)
  local function list(steps) return '{ "' .. table.concat(steps, '", "') .. '" }' end
  return ([[
    local cep, http = require "eddy.cep", require "eddy.http"
    local function send(step, order, id)
      local headers = { authorization = eddy.env "SECRET", ["idempotency-key"] = id }
      local url = ("%%s/%%s/%%d"):format(eddy.env "SERVICE", step, order)
      local ok, reply = pcall(http.post, url, "", { headers = headers })
      return ok and reply.body or error(reply.status == 402 and eddy.permanent "declined" or reply)
    end
    local RETRY = { attempts = 2, backoff = 20 }
    local order = cep.rule("order", { key = "id", on = { type = "placed" }, unique = "1d", run = function(placed)
      local answers = {}
      local function perform(steps)
        for _, step in ipairs(steps) do
          cep.undo(function(id) send("undo-" .. step, placed.id, id) end, RETRY)
          local answer = cep.step(step, function(id) return send(step, placed.id, id) end, RETRY)
          answers[#answers + 1] = step .. " " .. answer
        end
      end
      perform %s
      cep.wait { type = "paid" }
      perform %s
      return { id = placed.id, answers = answers }
    end })
    eddy.loop("orders", { from = eddy.env "FROM", to = "out-" .. eddy.args[1], script = order })
  ]]):format(list(plan[1]), list(plan[2]))
end

-- `begun` waits until every order has begun, so that the model knows the code of each. An instance ends before its
-- result is written, so `finish` ends with a command that waits for a commit.
local SHELL = nats.CLUSTER_SHELL
  .. [[
  echo one >secret; touch requests out-a; node ]]
  .. SERVICE
  .. [[ >port & await '[ -s port ]'
  export no_proxy='*' SERVICE=http://127.0.0.1:$(cat port) SECRET=one
  ask() { eddy "$1" order "${@:2}" --pid $a; }
  events() { for id in "${@:2}"; do echo "{\"type\":\"$1\",\"id\":$id}"; done; }
  begun() { await "[ \$(grep -o '\"order\":[0-9]*' requests | sort -u | wc -l) = $1 ]"; stored; }
  answers() { await "eddy instances order 0 --pid ${!1} >/dev/null"; }
  kill_one() { kill -9 ${!1}; wait ${!1} 2>/dev/null; }
  restart() { for act in kill_one launch answers; do for name in "$@"; do $act $name; done; done; }
  reload() { for name in "$@"; do eddy reload --pid ${!name} >/dev/null; done; }
  finish() { await 'ask resume >/dev/null; [ -z "$(ask instances --json 2>&1)" ]'; ask resume >/dev/null; }
]]

local ALONE = [[
  export FROM=queue:in; launch() { eddy run app.lua -- $1 2>>$1.log & declare -g $1=$!; }; send() { push in; }
  stored() { await '[ $(total in) = 0 ]'; }; launch a; answers a
]]
local CLUSTER = [[
  serve; export FROM='nats:in?lease=1s'; lease=2s; launch() { join $1; }
  send() { eddy run copy.lua --to nats:in 2>>publish.log; }
  stored() { await '[ "$(unsettled in orders)$(client read "eddy.app.inboxes.>")" = 0 ]'; }
  launch a; launch b; members 2 a; answers a; answers b
]]

---@return string script
---@return table[] orders what the model knows of each
local function invent(names)
  math.randomseed(SEED)
  local lines, orders, plan, unpaid, everyone = {}, {}, 1, {}, table.concat(names, " ")
  local function add(format, ...) lines[#lines + 1] = format:format(...) end
  for round = 1, ROUNDS do
    local fault, placed, paid = FAULTS[round <= #FAULTS and round or math.random(#FAULTS)], {}, {}
    for id = #orders + 1, #orders + EACH do
      orders[id], placed[#placed + 1] = { plan = PLANS[plan] }, id
      if id % 10 ~= 0 then unpaid[#unpaid + 1] = id end
    end
    for _ = 1, round == ROUNDS and #unpaid or math.random(math.min(EACH, #unpaid)) do
      local id = table.remove(unpaid, math.random(#unpaid))
      orders[id].is_cancelled = math.random(6) == 1
      if not orders[id].is_cancelled then paid[#paid + 1] = id end
    end
    if fault == "outage" then add "touch outage" end
    if fault == "rotate" then add("echo secret%d >secret", round) end
    -- The first order comes twice, as a sender's retry would have it.
    add(
      "{ events placed %d %s; events paid %s; } | send",
      placed[1],
      table.concat(placed, " "),
      table.concat(paid, " ")
    )
    if fault == "kill" then add("sleep 0.0%02d; restart %s", math.random(60), names[math.random(#names)]) end
    add("begun %d", #orders)
    for id, order in ipairs(orders) do
      if order.is_cancelled and not order.was_told then add("ask cancel %d >/dev/null", id) end
      order.was_told = order.is_cancelled
    end
    if fault == "deploy" or fault == "reload" then
      plan = plan % #PLANS + 1
      add("cp plan%d.lua app.lua; %s %s", plan, fault == "deploy" and "restart" or "reload", everyone)
    end
    if fault == "rotate" then add("SECRET=secret%d; restart %s", round, everyone) end
    if fault == "outage" then add "rm outage" end
    if fault == "resume" then add "ask resume >/dev/null" end
  end
  return table.concat(lines, "\n") .. "\nfinish; cat out-? >out", orders
end

---@return table<integer, table[]> # by order, in the order received
local function requests_by_order(text)
  local found = {}
  for _, request in ipairs(run.records(text)) do
    found[request.order] = found[request.order] or {}
    table.insert(found[request.order], request)
  end
  return found
end

---A step may be sent again, with its first id, until the next one begins. It never comes back after that.
---@return string[] steps in the order begun
---@return table<string, table> last each one's last request
local function check_repeats(id, requests, used_ids)
  local steps, last = {}, {}
  for _, request in ipairs(requests) do
    local step = request.step
    if last[step] then
      assert(steps[#steps] == step, ("order %d: %s came again after %s"):format(id, step, steps[#steps]))
      assert.equal(last[step].id, request.id)
    else
      assert.is_nil(used_ids[request.id])
      steps[#steps + 1], used_ids[request.id] = step, true
    end
    last[step] = request
  end
  return steps, last
end

local function check_order(id, order, result, steps, last)
  local planned, done, undone = { unpack(order.plan[1]) }, {}, {}
  for _, step in ipairs(steps) do
    table.insert(step:find "^undo%-" and undone or done, (step:gsub("^undo%-", "")))
  end
  if not order.is_cancelled and id % 10 ~= 0 then
    local answers = {}
    for place, step in ipairs(table.move(order.plan[2], 1, #order.plan[2], #planned + 1, planned)) do
      -- The instance has the answer to the step's last request, so the step was not sent again once it had finished.
      answers[place] = ("%s %s %d"):format(step, last[step] and last[step].id, last[step] and last[step].serial or 0)
    end
    return assert.same({ planned, { id = id, answers = answers } }, { steps, result })
  end
  assert.is_nil(result)
  assert.same({ unpack(planned, 1, #done) }, done)
  if id % 10 == 0 then assert.same({ "charge", 402 }, { done[#done], last.charge.status }) end
  -- An undo is added before its step, which a cancellation may prevent.
  assert(
    #undone == #done or order.is_cancelled and #undone == #done + 1,
    ("order %d: %s"):format(id, table.concat(steps, " "))
  )
  for place, step in ipairs(undone) do
    assert.same({ planned[#undone + 1 - place], 200 }, { step, last["undo-" .. step].status })
  end
end

describe(("%d orders end as the model says, through #kills and deploys"):format(ROUNDS * EACH), function()
  for place, case in pairs { ["in one process"] = { ALONE, { "a" } }, ["in a cluster"] = { CLUSTER, { "a", "b" } } } do
    it(place, function()
      local script, orders = invent(case[2])
      local files = { ["copy.lua"] = "return function(event) return event end" }
      for number, plan in ipairs(PLANS) do
        files["plan" .. number .. ".lua"] = app_of(plan)
      end
      local keep = { "out", "requests", "a.log" }
      local ran = run.app(
        files["plan1.lua"],
        { shell = SHELL .. case[1] .. script, files = files, keep = keep, seconds = 20 * ROUNDS }
      )
      assert.equal("", ran.stderr, ran.files["a.log"]:sub(-3000))
      local requests, results, used_ids = requests_by_order(ran.files.requests), {}, {}
      for _, result in ipairs(run.records(ran.files.out)) do
        assert.same(results[result.id] or result, result)
        results[result.id] = result
      end
      for id, order in ipairs(orders) do
        check_order(id, order, results[id], check_repeats(id, requests[id], used_ids))
      end
    end)
  end
end)
