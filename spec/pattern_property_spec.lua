-- Patterns and keys are worked out in C on packed events, and in Lua on tables. Both must agree with a plain model.
local cep = require "eddy.cep"
local eddy = require "eddy"
local field = require "eddy.value.field"
local run = require "spec.support.run"

local json, random = eddy.json, math.random

local function pick(list) return list[random(#list)] end

-- The JSON texts in one group are equal. A group's `rank` orders it among the numbers.
local GROUPS = {
  { "-9223372036854775808", '"-9223372036854775808"', rank = 1 },
  { "-7", '"-7"', "-7.0", rank = 2 },
  { "0", '"0"', "-0.0", rank = 3 },
  { '"-0"', rank = 3 },
  { "1.1", rank = 4 },
  { '"1.1"', rank = 4 },
  { '"1.10"', rank = 4 },
  { "7", '"7"', rank = 5 },
  { "12000", '"12000"', "12e3", rank = 6 },
  { '"12e3"', rank = 6 },
  { "9007199254740992", '"9007199254740992"', rank = 7 },
  { "9007199254740993", '"9007199254740993"', rank = 8 },
  { "1000000000000000000", '"1000000000000000000"', "1e18", rank = 9 },
  { "18446744073709551615", '"18446744073709551615"', rank = 10 },
  { '"007"' },
  { '"+7"' },
  { '"7 "' },
  { '"7."' },
  { '"-"' },
  { '""' },
  { '"7\\",\\"7"' },
  { "true" },
  { '"true"' },
  { "false" },
}
local VALUES = {}
for number, group in ipairs(GROUPS) do
  for _, text in ipairs(group) do
    VALUES[#VALUES + 1] = { text = text, value = json.decode(text), group = number, rank = group.rank }
  end
end

-- The ways in which an event can hold a value at "a.b.1".
local HOLDERS = { '"a":{"b":[%s]}', '"a":{"b":{"1":%s}}', '"a.b":[%s]', '"a":{"b":7},"a.b.1":%s', '"a":{"b.1":%s}' }

local function event_of(number, x, y)
  return json.decode(('{"n":%d,"x":%s,' .. pick(HOLDERS) .. "}"):format(number, x.text, y.text))
end

local function results_of(script, events)
  local failed = {}
  eddy.loop("model", {
    from = eddy.source.list(events),
    script = script,
    on_failure = function(err) failed[#failed + 1] = tostring(err) end,
  })
  eddy.sleep "1h"
  return failed
end

local function ordered(test)
  return function(value, bound) return value.rank ~= nil and test(value.rank, bound.rank) end
end
local MODELS = {
  [function(value) return value end] = function(value, bound) return value.group == bound.group end,
  [cep.ne] = function(value, bound) return value.group ~= bound.group end,
  [function(value) return cep.one_of { "z", value } end] = function(value, bound) return value.group == bound.group end,
  [function(value) return cep.none_of { value } end] = function(value, bound) return value.group ~= bound.group end,
}
local COMPARISONS = {
  [cep.lt] = ordered(function(rank, bound) return rank < bound end),
  [cep.ge] = ordered(function(rank, bound) return rank >= bound end),
}

describe("patterns and keys", function()
  before_each(function() math.randomseed(tonumber(os.getenv "EDDY_SEED") or 1) end)

  it("match as the model does, for every pair of values", function()
    local events, rules, wanted, by_rule, by_predicate = {}, {}, {}, {}, {}
    for number, value in ipairs(VALUES) do
      events[number] = event_of(number, value, value)
    end
    local function add(make, model, bound)
      local name = "rule " .. #rules .. " for " .. bound.text
      local on = { [pick { "x", "a.b.1" }] = make(bound.value) }
      wanted[name], by_rule[name], by_predicate[name] = {}, {}, {}
      rules[#rules + 1] = cep.rule(name, { on = on, run = function(event) table.insert(by_rule[name], event.n) end })
      for number, value in ipairs(VALUES) do
        if model(value, bound) then table.insert(wanted[name], number) end
        if cep.predicate(on)(events[number]) then table.insert(by_predicate[name], number) end
      end
    end
    for _, bound in ipairs(VALUES) do
      for make, model in pairs(MODELS) do
        add(make, model, bound)
      end
      for make, model in pairs(bound.rank and type(bound.value) ~= "string" and COMPARISONS or {}) do
        add(make, model, bound)
      end
    end
    assert.same({}, results_of(rules, events))
    assert.same(wanted, by_predicate)
    assert.same(wanted, by_rule)
  end)

  for name, key in pairs {
    ["a path"] = "a.b.1",
    ["several fields"] = { "x", "a.b.1" },
    ["a function"] = field.reader "a.b.1",
  } do
    it("group events as the model does, by " .. name, function()
      local events, wanted, by_rule, by_lua = {}, {}, {}, {}
      local first_of_group, first_of_key, read = {}, {}, field.reader(key)
      for number = 1, 3000 do
        local x, y = pick(VALUES), pick(VALUES)
        local group = (type(key) == "table" and x.group or 0) .. " " .. y.group
        events[number], first_of_group[group] = event_of(number, x, y), first_of_group[group] or number
        local found = field.check_key(read(events[number]), key)
        first_of_key[found] = first_of_key[found] or number
        wanted[number], by_lua[number] = first_of_group[group], first_of_key[found]
      end
      local function gather(first)
        for _, event in ipairs { first, unpack(cep.collect({}, "1m")) } do
          by_rule[event.n] = first.n
        end
      end
      assert.same({}, results_of(cep.rule("groups", { key = key, on = {}, overlap = false, run = gather }), events))
      assert.same(wanted, by_lua)
      assert.same(wanted, by_rule)
    end)
  end

  it("name the part of a key that is missing or unfit", function()
    local rule = cep.rule("parts", { key = { "host", "src" }, on = {}, run = function() end })
    local failed = results_of(rule, { { host = "a" }, { host = {}, src = 1 }, { host = "\255", src = false } })
    assert.equal(2, #failed)
    assert.matches('the key field "src" is missing', failed[1])
    assert.matches('the key "host" must give a string, number or boolean; got a table', failed[2])
    assert.is_false(pcall(cep.rule, "bad", { key = { "a", 1 }, on = {}, run = print }))
  end)

  it("keep the text of a key of several fields, by which a cluster places it", function()
    local path = field.check_key_option { "a", "b", "c", "d" }
    local key = field.check_key({ 'w"ø', "42", 1.5, true }, path)
    assert.equal('["w\\"ø",42,1.5,true]', key)
    assert.same({ 'w"ø', 42, 1.5, true }, { unpack(field.shown_key(key, path)) })
  end)

  it("fail an instance whose wait has a nil field, at any depth", function()
    local function rule(name, run_it) return cep.rule(name, { on = { type = name }, run = run_it }) end
    local failed = results_of({
      rule("top", function(login) return cep.wait({ type = "out", ip = login.ip }, "1s").outcome end),
      rule("nested", function(login) return cep.wait({ geo = { on = true, ip = login.ip } }, "1s").outcome end),
      rule("guard", function(login) return cep.wait(cep.all { {}, cep.no { ip = login.ip } }, "1s").outcome end),
    }, { { type = "top" }, { type = "nested" }, { type = "guard" } })
    assert.equal(3, #failed)
    for _, message in ipairs(failed) do
      assert.matches('the field "ip" of a pattern is nil', message)
    end
  end)

  it("are one key of a loop", function()
    local running, most = 0, 0
    eddy.loop("keyed", {
      from = eddy.source.list { { id = 42, to = "a" }, { id = "42", to = "a" }, { id = 42LL, to = "a" } },
      key = { "id", "to" },
      concurrency = 8,
      script = function()
        running, most = running + 1, math.max(most, running + 1)
        eddy.sleep(5)
        running = running - 1
      end,
    })
    eddy.sleep "1s"
    assert.equal(1, most)
  end)

  local APP = [[
    local cep = require "eddy.cep"
    return cep.rule("paid", { key = "order", time = "ts", on = { type = "placed" }, %s,
      run = function() return cep.wait({ type = "paid" }, "%s").outcome end })
  ]]
  local LINES = [[
    lines() { seq 100 | awk -v kind=$1 -v odd=$2 -v ts=$(date +%s000) '{
      printf "{\"ts\":%s,\"type\":\"%s\",\"order\":%s}\n", ts, kind, $1 % 2 == odd ? $1 : "\"" $1 "\"" }'; }
  ]]

  it("are one key on a scheduler", function()
    local shell = LINES .. "{ lines placed 0; lines paid 1; } | eddy run app.lua | sort | uniq -c | xargs"
    assert.same({ "100 matched" }, run.app(APP:format('scheduler = "pool"', "1m"), { shell = shell }).lines)
  end)

  it("find a stored instance by either spelling of its key", function()
    local shell = LINES
      .. [[
      lines placed 0 | eddy queue push orders --data data >&2
      eddy run app.lua --data data --from queue:orders 2>log &
      await '[ -z "$(eddy queue peek orders --data data)" ]'
      kill $!; wait
      lines paid 1 | eddy queue push orders --data data >&2
      eddy run app.lua --data data --from 'queue:orders?drain=true' | sort | uniq -c | xargs]]
    assert.same({ "100 matched" }, run.app(APP:format("durable = true", "1h"), { shell = shell }).lines)
  end)
end)
