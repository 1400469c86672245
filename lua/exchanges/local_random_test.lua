local test = require "moonhare.test"

test.before(function(broker) broker:exchange("calls", "x-local-random") end)

test("each message goes to one queue, and each queue gets some", function(broker)
  test.equal(broker:publish("calls", "any", "too early"), "returned")
  broker:bind("calls", broker:queue "a")
  broker:bind("calls", broker:queue "b")
  for _ = 1, 100 do
    broker:publish("calls", "any", "call")
  end
  local a, b = #broker:messages "a", #broker:messages "b"
  test.equal({ a + b, a > 0, b > 0 }, { 100, true, true })
end)

test("a binding with a key is refused", function(broker)
  test.refused("the empty key", function() broker:bind("calls", broker:queue "a", "k") end)
end)
