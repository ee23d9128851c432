local Slots = require "eddy.base.slots"

describe("slots", function()
  it("never let an old ticket reach a later value", function()
    local slots = Slots.new()
    local first = slots:add "first"
    assert.equal("first", slots:remove(first))
    local second = slots:add "second"
    assert.same({ "second" }, slots.values)
    assert.is_nil(slots:get(first))
    assert.is_nil(slots:remove(first))
    assert.equal("second", slots:get(second))
  end)
end)
