-- The answers of servers that are hard to bring about, from a link that stands in for them.
local Consumer = require "eddy.connectors.nats.consumer"
local JetStream = require "eddy.connectors.nats.jetstream"
local Publisher = require "eddy.connectors.nats.publisher"

local function answering(answer)
  local jetstream, serial = JetStream.new("nats://127.0.0.1:1", "nats:in", "drain"), 0
  jetstream.outage.note = function() end
  jetstream.link = { most_bytes = 1024 * 1024, note_interruption = function() end }
  function jetstream.link.subscribe(link, _, receive) link.receive = receive end
  function jetstream.link.unique()
    serial = serial + 1
    return "id" .. serial
  end
  function jetstream.link.exchange(_, requests)
    for _, request in ipairs(requests) do
      request.answer = answer(request, #requests)
    end
  end
  return jetstream
end

local function in_turn(answers)
  return function() return table.remove(answers, 1) end
end

local function fault(code, err_code)
  return ('{"error":{"code":%d,"err_code":%d,"description":"no"}}'):format(code, err_code)
end

describe("JetStream", function()
  it("is asked again after each error that passes, and not after any other", function()
    local codes = { [10008] = 503, [10118] = 500, [10119] = 500, [10158] = 409, [10164] = 400, [10167] = 429 }
    for err_code, code in pairs(codes) do
      assert.same({ seq = 1 }, answering(in_turn { fault(code, err_code), '{"seq":1}' }):call "X")
    end
    local jetstream = answering(in_turn { fault(400, 10003), "{}" })
    assert.matches("JetStream says: no", select(2, pcall(jetstream.call, jetstream, "X")).message)
  end)

  it("has not stored a message that it calls a duplicate with no sequence", function()
    local answers = { '{"stream":"in","seq":0,"duplicate":true}', '{"stream":"in","seq":1}' }
    local publisher = Publisher.new(answering(in_turn(answers)), "in")
    publisher.stream = {}
    assert.same({ {}, {} }, { publisher:store { "1" }, answers })
  end)

  it("is waited for while another process is still making a stream", function()
    local unlisted, made = "{}", '{"config":{"name":"in","subjects":["in"]}}'
    local answers = { unlisted, made, unlisted, fault(404, 10059), made }
    assert.equal("in", require("eddy.connectors.nats.streams").find(answering(in_turn(answers)), "in").name)
    assert.same({}, answers)
  end)

  it("has its deliveries read in each form of reply subject", function()
    local jetstream = answering(error)
    local consumer, numbers = Consumer.new(jetstream, "in", { name = "l" }), "in.l.2.30.4.1700000000000000000.5"
    for place, reply in ipairs { numbers, "_.HASH." .. numbers, "domain.HASH." .. numbers .. ".random" } do
      jetstream.link.receive("{}", "in", "$JS.ACK." .. reply, 0, "")
      local delivery = consumer.arrived[place]
      assert.same({ 2, 30, 4, 1700000000000 }, { delivery.count, delivery.sequence, delivery.number, delivery.time })
    end
  end)

  it("has a stored message's time cut to the millisecond, as a delivery's is", function()
    for fraction, ms in pairs { [""] = 0, [".5"] = 500, [".123999999"] = 123, [".999999999"] = 999 } do
      assert.equal(ms, JetStream.read_time("2023-11-14T22:13:20" .. fraction .. "Z") - 1700000000000)
    end
  end)

  it("is asked for no more messages at once than a server would hold for a slow link", function()
    local most, is_slow = 0, false
    local jetstream = answering(function(request, count)
      most = math.max(most, count)
      if is_slow then os.execute "sleep 0.3" end
      return ('{"message":{"seq":%s}}'):format(request.body:match "%d+")
    end)
    for _ = 1, 10 do
      jetstream:read("in", "in", 0, 256)
    end
    assert.equal(32, most)
    is_slow = true
    jetstream:read("in", "in", 0, 1)
    assert.equal(1, #jetstream:read("in", "in", 0, 256))
  end)
end)
