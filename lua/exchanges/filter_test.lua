local test = require "moonhare.test"

test.before(function(broker)
  broker:exchange("orders", "x-filter")
  broker:queue "out"
end)

---Whether a message gets past the condition, and past its negation: "null" if neither.
local function truth(broker, condition, body, properties)
  local results = {}
  for i, text in ipairs { condition, "NOT (" .. condition .. ")" } do
    broker:bind("orders", "out", "", { ["x-filter"] = text })
    results[i] = broker:publish("orders", "order.new", body or "", properties) == "ack"
    broker:unbind("orders", "out", "", { ["x-filter"] = text })
  end
  assert(not (results[1] and results[2]), condition)
  return results[1] and "true" or results[2] and "false" or "null"
end

local function check(broker, body, properties, expectations)
  for expected, conditions in pairs(expectations) do
    for _, condition in ipairs(conditions) do
      test.equal({ condition, truth(broker, condition, body, properties) }, { condition, expected })
    end
  end
end

test("names are headers, the key and properties", function(broker)
  local headers = { ["x-tenant.id"] = 7, ["in"] = 1, ['a "b"'] = 2, type = "own", routing_key = "h",
    body = 3, ["größe"] = 4, ["not-null"] = 5 }
  check(broker, "", { headers = headers, type = "set", priority = 5, app_id = "shop" }, {
    ["true"] = { "x-tenant.id = 7", '"in" = 1', "`in` = 1", '"a ""b""" = 2', "größe = 4",
      "routing_key = 'order.new'", [["routing_key" = 'h']], '"body" = 3', "headers.body = 3",
      "type = 'own'", "properties.type = 'set'", "priority = 5", "app_id = 'shop'", "not-null = 5",
      " priority\r\n\tbetween 1 aNd 9" },
    null = { '"priority" = 5', "headers.priority = 5", "Priority = 5", "reply_to = ''" },
  })
end)

test("values of different types are unequal, and have no order", function(broker)
  local headers = { n = 5, s = "5", yes = true, no = false, list = { 1 }, nan = 0 / 0 }
  check(broker, "", { headers = headers }, {
    ["true"] = { "n = 5.0", "n IN (5e0)", "s <> 5", "yes", "no = FALSE", "list IS NOT NULL",
      "nan IS NULL", "(n > 9) = no", "(s > 1) IS NULL", "-.5 < +1" },
    ["false"] = { "s = 5", "n = '5'", "yes = 1", "no", "list = 1", "n IN ('5', TRUE)" },
    null = { "s > 1", "n < 'a'", "yes > no", "n LIKE '5'", "n", "s BETWEEN 1 AND 9", "n = NULL" },
  })
end)

test("paths lead into a JSON body", function(broker)
  local body = [[{"a": {"b c": [10, {"d": "é\n"}], "x/~y": true, "and": null}, "unit-price": 1.5}]]
  check(broker, body, {}, {
    ["true"] = { 'body.a."b c"[0] = 10', 'body.a."b c".1.d LIKE \'é_\'', "body.a.`x/~y`",
      "body.a.and IS NULL", "body.unit-price = 1.5", "body IS NOT NULL", "body.a IS NOT NULL" },
    null = { 'body.a."b c"[2] = 1', "body.unit-price.x = 1", "body.A = 1" },
  })
  check(broker, "[1, 2]", {}, { ["true"] = { "body[1] = 2" } })
  for _, bad in ipairs { "", '{"a": 1', '{"a": 1} x', '{"a":1,"b":' .. ("["):rep(100000) } do
    check(broker, bad, {}, { ["true"] = { "body IS NULL" }, null = { "body.a = 1" } })
  end
end)

test("a bad condition is refused with its position", function(broker)
  for condition, problem in pairs {
    [""] = "expected a value, but found the end at position 1",
    ["é = "] = "expected a value, but found the end at position 5",
    ["a == 1"] = "but found == at position 3",
    ["a = 'x"] = "no closing quote for the ' at position 5",
    ["a = 1 b"] = "but found b at position 7",
    ["(a = 1"] = "expected ), but found the end at position 7",
    ["a IN ()"] = "but found ) at position 7",
    ["a NOT 1"] = "expected IN, BETWEEN or LIKE, but found 1 at position 7",
    ["a IS 1"] = "expected NULL, but found 1 at position 6",
    ["a + 1 = 2"] = "arithmetic is not supported at position 3",
    ["a = 1x"] = "malformed number at position 5",
    ["a = \u{2018}x\u{2019}"] = "but found \u{2018} at position 5",
    ["\u{FEFF}NOT"] = "but found the end at position 5",
    ["42"] = "expected a comparison",
    ["os.exit()"] = "but found ( at position 8",
    ["a LIKE b"] = "expected a string in single quotes, but found b at position 8",
    ["a LIKE 'x!' ESCAPE '!'"] = "ends with its ESCAPE character at position 8",
    ["a LIKE 'x' ESCAPE ''"] = "ESCAPE takes one character at position 19",
    ["properties.colour = 1"] = "no such property at position 1",
    ["body. = 1"] = "expected a name at position 6",
    ["a = '\xff'"] = "not UTF-8 at position 6",
    [("("):rep(5000)] = "nested more than 64 deep at position 65",
    [("NOT "):rep(65) .. "a"] = "nested more than 64 deep at position 257",
    [("a OR "):rep(4000) .. "a"] = "longer than 16384 bytes at position 16385",
  } do
    local arguments = { ["x-filter"] = condition }
    test.refused(problem, function() broker:bind("orders", "out", "", arguments) end)
  end
  for _, arguments in ipairs { {}, { ["x-filter"] = 1 } } do
    test.refused("needs a condition", function() broker:bind("orders", "out", "", arguments) end)
  end
end)

test("LIKE does not backtrack, and gives up on no other message", function(broker)
  local text = ("a"):rep(100000)
  check(broker, "", { headers = { text = text } }, {
    ["true"] = { "text LIKE '%a%a_a%a'" },
    ["false"] = { "text LIKE '" .. ("%a"):rep(100) .. "%b%'", "text LIKE '%a_a_a_b%'" },
  })
  broker:bind("orders", "out", "", { ["x-filter"] = "text LIKE '%a_b%'" })
  test.refused("LIKE would take too long", function()
    broker:publish("orders", "", "", { headers = { text = ("ab"):rep(50000) } })
  end)
  test.equal(broker:publish("orders", "", "", { headers = { text = "abb" } }), "ack")
end)

test("conditions on many different fields are all found, also after a reload", function(broker)
  for i = 1, 20 do
    local condition = ("h%d = 1 OR body.f%d = 1"):format(i, i)
    broker:bind("orders", broker:queue("q" .. i), "", { ["x-filter"] = condition })
  end
  broker:reload()
  broker:delete_queue "q3"
  local headers = { h4 = 1, h20 = 1, other = 1 }
  broker:publish("orders", "", '{"f3": 1, "f4": 1, "f5": 2, "f6": 1}', { headers = headers })
  local expected = { [4] = 1, [6] = 1, [20] = 1 }
  for i = 4, 20 do test.equal(#broker:messages("q" .. i), expected[i] or 0) end
end)

test("ranges are found at their ends and in between, whatever their size", function(broker)
  local numbers = { -1 / 0, -1e308, math.mininteger, -4, -1e-30, 0, 1e-7, 0.25, 1, 3.5, 4, 100,
    (1 << 53) + 1, math.maxinteger, 1e308, 1 / 0 }
  local function literal(number)
    if math.type(number) == "integer" then return number end
    return (("%.17g"):format(number):gsub("inf", "1e999"))
  end
  for i, low in ipairs(numbers) do
    for j, high in ipairs(numbers) do
      local condition = ("n BETWEEN %s AND %s"):format(literal(low), literal(high))
      broker:bind("orders", broker:queue(i .. "-" .. j), "", { ["x-filter"] = condition })
    end
  end
  for _, n in ipairs(numbers) do broker:publish("orders", "", "", { headers = { n = n } }) end
  for i = 1, #numbers do
    for j = 1, #numbers do
      test.equal({ i, j, #broker:messages(i .. "-" .. j) }, { i, j, math.max(j - i + 1, 0) })
    end
  end
end)

test("several bounds make one range", function(broker)
  for condition, expected in pairs {
    ["n > 1 AND n < 4"] = { "2", "3" },
    ["n >= 2 AND n > 2 AND n > 0 AND n <= 4 AND n < 9"] = { "3", "4" },
    ["n > 1 AND m < 3 AND n BETWEEN 0 AND m"] = { "2" },
  } do
    broker:bind("orders", "out", "", { ["x-filter"] = condition })
    for n = 0, 5 do broker:publish("orders", "", tostring(n), { headers = { n = n, m = n } }) end
    broker:expect("out", expected)
    broker:unbind("orders", "out", "", { ["x-filter"] = condition })
  end
end)

test("LIKE is found by its start, its end or a part, also in a long text", function(broker)
  local patterns = { "eu.%", "eu.%.new", "eu.%.paid.%", "%.paid.%", "%.pa_d.%", "%.old", "us.%" }
  for _, pattern in ipairs(patterns) do
    local condition = ("text LIKE '%s' OR n = 1"):format(pattern)
    broker:bind("orders", broker:queue(pattern), "", { ["x-filter"] = condition })
  end
  for _, text in ipairs { "eu.fr.paid.new", "eu." .. ("x"):rep(999) .. ".paid.new", "e", 1 } do
    broker:publish("orders", "", "", { headers = { text = text } })
  end
  for i, pattern in ipairs(patterns) do test.equal(#broker:messages(pattern), i <= 5 and 2 or 0) end
end)
