local run = require "spec.support.run"

local EVENTS = {
  '{"id":9007199254740993,"type":"login","amount":900,"geo":{"city":"東京","zip":null},"items":[{"n":1,"x":2}]}',
  '{"id":9007199254740992,"type":"logout","amount":"900"}',
  '{"id":9007199254740993,"type":"login","amount":5,"geo":null}',
}

local function stock(name, arguments, input)
  local result = run.shell(("eddy run :%s --clock virtual -- %s"):format(name, arguments), { input = input or EVENTS })
  assert.same({ 0, "" }, { result.status, result.stderr })
  return result.lines
end

describe("the stock script", function()
  it(":where keeps what meets every condition", function()
    for arguments, kept in pairs {
      ["type=login 'amount > 500'"] = { 1 },
      ["'amount=\"900\"'"] = { 1, 2 },
      ["'type=\"logout\"'"] = { 2 },
      ["id=9007199254740993 'type~^log'"] = { 1, 3 },
      ["geo.city"] = { 1 },
      ["'type~^log' type!=logout type"] = { 1, 3 },
      ["geo=null 'type!=logout'"] = { 3 },
      ["'type=os.exit(3)'"] = {},
    } do
      for place, number in ipairs(kept) do
        kept[place] = EVENTS[number]
      end
      assert.same(kept, stock("where", arguments))
    end
  end)

  it(
    ":pick keeps fields in their order, nulls too",
    function()
      assert.same({
        '{"id":9007199254740993,"geo":{"zip":null},"items":[{"n":1}]}',
        '{"id":9007199254740992}',
        '{"id":9007199254740993}',
      }, stock("pick", "geo.zip items.n id"))
    end
  )

  it("finds fields whose names hold a dot, as a rule's key and time do", function()
    local events = { '{"a.b":{"c":1},"d":0}', '{"a":{"b.c":1}}', '{"a":{"b":{"c":2}},"a.b.c":1}', '{"a":7,"a.b.c":1}' }
    assert.same({ events[1], events[2], events[4] }, stock("where", "a.b.c=1", events))
    assert.same({ '{"a.b":{"c":1}}', events[2], events[3], '{"a.b.c":1}' }, stock("pick", "a.b.c", events))
    local rule = [[local cep = require "eddy.cep"
      return cep.rule("r", { key = "a.b.c", time = "a.b.c", lateness = 5, on = {}, overlap = false,
        run = function() return #cep.collect({}, 9) end })]]
    assert.same({ "2", "0" }, run.output(rule, { input = events }))
  end)

  it(":pick copes with a great many nulls, and leaves other elements of an array alone", function()
    local fields = {}
    for number = 1, 100000 do
      fields[number] = ('"k%d":null'):format(number)
    end
    local event = '{"list":[[],{"x":1},5,null,[{"n":1,"x":2}]],' .. table.concat(fields, ",") .. "}"
    assert.same({ '{"list":[[],{},5,null,[{"n":1}]],"k7":null}' }, stock("pick", "k7 list.n", { event }))
  end)

  it(":pick takes an element by its index, and strips an event that is an array", function()
    local event = '{"list":[{"a":1,"b":2,"c":3},{"a":4,"b":5,"c":6},{"a":7}]}'
    assert.same({ '{"list":[null,{"a":4}]}' }, stock("pick", "list.2.a list.absent", { event }))
    assert.same({ '{"list":[{"b":2},{"a":4,"b":5},{}]}' }, stock("pick", "list.2.a list.b", { event }))
    assert.same({ "{}" }, stock("pick", "list.absent", { event }))
    local years = '{"name":1,"2024":{"total":5,"name":2},"rows":[{"2024":5,"b":1},{"2024":6}]}'
    local picked = '{"name":1,"2024":{"total":5},"rows":[{"2024":5},{"2024":6}]}'
    assert.same({ picked }, stock("pick", "name 2024.total rows.2024", { years }))
    assert.same({ "{}", '[{"a":1},3]', "[{}]" }, stock("pick", "a", { "{}", '[[{"a":1,"b":2},3]]', '[[{"b":2}]]' }))
  end)

  it(":dedupe tells 64-bit ids apart, and a number from its text", function()
    assert.same({ EVENTS[1], EVENTS[2] }, stock("dedupe", "id"))
    assert.same(EVENTS, stock("dedupe", "amount 1h"))
    assert.same({ "1", '"1"' }, stock("dedupe", "", { "1", '"1"', "1" }))
  end)

  it(":throttle spaces events out, also beyond a queue's timeout", function()
    local source = [[
      local declare = eddy.loop
      function eddy.loop(name, given)
        given.on_success = function(_, ended_at) eddy.write("times", ended_at) end
        return declare(name, given)
      end
      load(require("eddy.base.host").embedded "scripts/throttle.lua")()]]
    local shell = [[
      seq 4 | eddy queue push q 2>/dev/null
      eddy run app.lua --clock virtual --from 'queue:q?drain=true' -- 2 10m; cat times]]
    assert.same({ "1", "2", "3", "4", "0", "300000", "600000", "900000" }, run.output(source, { shell = shell }))
  end)

  it(":dedupe forgets after its window", function()
    local source = [[
      local chunk = load(require("eddy.base.host").embedded "scripts/dedupe.lua")
      eddy.args = { "id", "1s" }
      local script = chunk()
      eddy.main(function() for _ = 1, 4 do print(script { id = 1 } ~= nil, eddy.now()); eddy.sleep(600) end end)]]
    local deduped = run.output(source)
    assert.same({ "true\t0", "false\t600", "true\t1200", "false\t1800" }, deduped)
  end)

  it(":batch writes the last, shorter array too", function()
    assert.same({ "[1,2]", "[3,4]", "[5]" }, stock("batch", "2", { 1, 2, 3, 4, 5 }))
    assert.same({ "[1]", "[2]" }, stock("batch", "1 5s", { 1, 2 }))
  end)

  it(":count counts all, or by a field", function()
    assert.same({ '{"count":3}' }, stock("count", ""))
    assert.same({ '{"count":4}' }, stock("count", "", { "1", "null", '"a"', "false" }))
    assert.same({ '{"count":0}' }, stock("count", "", ""))
    assert.same({ '{"count":1,"value":"東京"}', '{"count":2,"value":null}' }, stock("count", "geo.city 1m"))
  end)

  it("that is unknown or lacks its arguments gives status 2", function()
    for _, words in ipairs { ":nope", ":where", ":where -- '=1'", ":batch -- 0", ":dedupe -- id x" } do
      assert.equal(2, run.shell("eddy run " .. words).status)
    end
  end)
end)
