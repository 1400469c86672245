-- Turns the text of a condition into a tree, by recursive descent. docs/filter.md has the grammar.
--
-- Each negated form, `<>` too, becomes a NOT over the plain one. Chains of AND and OR are flat, so
-- only parentheses and NOT make a tree deep.
local like = require "moonhare.filter_like"

local BYTES_MAX, DEPTH_MAX, NAME_BYTES_MAX = 16384, 64, 255
-- Beyond ASCII all counts as a letter, but for the blocks with curly quotes and unusual spaces.
local LETTERS = "%w_$\x80-\xbf\xc3-\xe1\xe3-\xff"
local WORD, NAME = "^[" .. LETTERS .. "-]+", "^[" .. LETTERS .. ".-]+"

---@param words string
---@return table<string, true>
local function set_of(words)
  local set = {}
  for word in words:gmatch "%S+" do set[word] = true end
  return set
end

local KEYWORDS = set_of "AND OR NOT IN BETWEEN LIKE ESCAPE IS NULL TRUE FALSE"
local COMPARISONS = set_of "= <> != < <= > >="
local PROPERTIES = set_of [[content_type content_encoding delivery_mode priority correlation_id
  reply_to expiration message_id timestamp type user_id app_id cluster_id]]

---Its operands are its array.
---@class filter.Node
---@field kind string "literal", "field", or the operator.
---@field value? string|number|boolean Of a literal, and nil for NULL.
---@field source? "header"|"property"|"either"|"body" Of a field. `routing_key` is a property here.
---@field name? string Of a field; in the body, a JSON Pointer.
---@field matches? filter.Like
---@field runs? filter.Run[] Of its pattern.
---@field [integer] filter.Node

---@class filter.Parser
---@field text string
---@field fields filter.Node[] Those met so far.
---@field depth integer
---@field at integer Where the current token starts.
---@field after integer Where it has ended.
---@field token string A keyword, a symbol, "operand", or "" at the end.
---@field operand filter.Node
local Parser = {}
Parser.__index = Parser

---@param problem string
---@param at? integer The current token, if left out.
function Parser:fail(problem, at)
  local position = utf8.len(self.text, 1, (at or self.at) - 1) + 1
  error { problem = ("%s at position %d"):format(problem, position) }
end

---@param wanted string
function Parser:fail_for(wanted)
  local found = self.text:sub(self.at, self.after - 1)
  found = found:sub(1, (utf8.offset(found, 31) or 0) - 1):gsub("%c", " ")
  self:fail(("expected %s, but found %s"):format(wanted, found == "" and "the end" or found))
end

-- Tokens

---Reads on if the pattern is next.
---@param pattern string Starts with ^.
---@return string? match
function Parser:read(pattern)
  local match = self.text:match(pattern, self.after)
  if match then self.after = self.after + #match end
  return match
end

---@param quote string
---@return string? content In which the quote stands doubled for itself.
function Parser:read_quoted(quote)
  local start = self.after
  while self.text:byte(self.after) == quote:byte() do
    local closing = self.text:find(quote, self.after + 1, true)
    if not closing then self:fail("no closing quote for the " .. quote, start) end
    self.after = closing + 1
  end
  if self.after == start then return nil end
  return (self.text:sub(start + 1, self.after - 2):gsub(quote .. quote, quote))
end

---@return filter.Node
function Parser:read_number()
  local digits = self:read "^[+-]?[%d.]*" .. (self:read "^[eE][+-]?%d+" or "")
  local number = not self:read(WORD) and tonumber(digits)
  if digits == "+" or digits == "-" then self:fail "arithmetic is not supported" end
  if not number then self:fail "malformed number" end
  return { kind = "literal", value = number }
end

---@param pattern string Of a name without quotes.
---@return string
function Parser:read_name(pattern)
  local name = self:read_quoted '"' or self:read_quoted "`" or self:read(pattern)
  if not name then self:fail("expected a name", self.after) end
  if #name > NAME_BYTES_MAX then self:fail "a name of more than 255 bytes" end
  return name --[[@as string]]
end

---@return string pointer
function Parser:read_path()
  local steps = { "" }
  while true do
    local index = self:read "^%[%d+%]"
    if index and #index > 11 then self:fail "an index of more than 9 digits" end
    local step = index and tostring(tonumber(index:sub(2, -2)))
      or self:read "^%." and self:read_name(WORD)
    if not step then return table.concat(steps, "/") end
    if #steps > DEPTH_MAX then self:fail(("a path of more than %d steps"):format(DEPTH_MAX)) end
    steps[#steps + 1] = step:gsub("[~/]", { ["~"] = "~0", ["/"] = "~1" })
  end
end

---@param word? string What is next, unless that is in quotes.
---@return filter.Node
function Parser:read_field(word)
  local source, name
  if word == "body" or word and word:find "^body%." then
    self:read "^body"
    source, name = "body", self:read_path()
  elseif self:read "^properties%." then
    source, name = "property", self:read_name(NAME)
    if not PROPERTIES[name] then self:fail "no such property" end
  else
    self:read "^headers%."
    name = self:read_name(NAME)
    source = word == "routing_key" and "property" or PROPERTIES[word] and "either" or "header"
  end
  self.fields[#self.fields + 1] = { kind = "field", source = source, name = name }
  return self.fields[#self.fields]
end

function Parser:advance()
  self:read "^%s+"
  self.at, self.token = self.after, "operand"
  local first, word = self.text:sub(self.at, self.at), self.text:match(NAME, self.at)
  if first == "'" then
    self.operand = { kind = "literal", value = self:read_quoted "'" }
  elseif first:find "[%d.+-]" then
    self.operand = self:read_number()
  elseif word and KEYWORDS[word:upper()] then
    self.token, self.after = word:upper(), self.at + #word
  elseif word or first == '"' or first == "`" then
    self.operand = self:read_field(word)
  else
    self.token = self:read "^[<>=!]+" or self:read "^.[\x80-\xbf]*" or ""
  end
end

---@param token string
---@return boolean was_next
function Parser:accept(token)
  if self.token ~= token then return false end
  self:advance()
  return true
end

---@param token string
function Parser:expect(token)
  if not self:accept(token) then self:fail_for(token) end
end

-- The grammar

local CONSTANTS = { TRUE = { kind = "literal", value = true }, NULL = { kind = "literal" } }
CONSTANTS.FALSE = { kind = "literal", value = false }

---@param rule fun(self: filter.Parser): filter.Node
---@return filter.Node
function Parser:nested(rule)
  self.depth = self.depth + 1
  if self.depth > DEPTH_MAX then self:fail(("nested more than %d deep"):format(DEPTH_MAX)) end
  self:advance()
  local node = rule(self)
  self.depth = self.depth - 1
  return node
end

---@return filter.Node
function Parser:value()
  local node = self.token == "operand" and self.operand or CONSTANTS[self.token]
  if self.token == "(" then
    node = self:nested(self.disjunction)
    if self.token ~= ")" then self:fail_for ")" end
  end
  if not node then self:fail_for "a value" end
  self:advance()
  return node
end

---@return string
function Parser:string()
  local text = self.token == "operand" and self.operand.value
  if type(text) ~= "string" then self:fail_for "a string in single quotes" end
  self:advance()
  return text --[[@as string]]
end

---@param left filter.Node
---@return filter.Node
function Parser:like(left)
  local pattern_at, pattern = self.at, self:string()
  local has_escape = self:accept "ESCAPE"
  local escape_at, escape = self.at, has_escape and self:string() or nil
  if escape and utf8.len(escape) ~= 1 then self:fail("ESCAPE takes one character", escape_at) end
  local matches, runs = like(pattern, escape)
  if not matches then self:fail("the pattern ends with its ESCAPE character", pattern_at) end
  return { kind = "LIKE", left, matches = matches, runs = runs }
end

---@param left filter.Node
---@return filter.Node? node If what follows is one of the forms that NOT may precede.
function Parser:negatable(left)
  if self:accept "LIKE" then return self:like(left) end
  if self:accept "BETWEEN" then
    local low = self:value()
    self:expect "AND"
    return { kind = "BETWEEN", left, low, self:value() }
  elseif self:accept "IN" then
    local node = { kind = "IN", left }
    self:expect "("
    repeat node[#node + 1] = self:value() until not self:accept ","
    self:expect ")"
    return node
  end
end

---@return filter.Node
function Parser:predicate()
  if self.token == "NOT" then return { kind = "NOT", self:nested(self.predicate) } end
  local left = self:value()
  local operator = self.token
  if COMPARISONS[operator] then
    self:advance()
    local is_unequal = operator == "<>" or operator == "!="
    local node = { kind = is_unequal and "=" or operator, left, self:value() }
    return is_unequal and { kind = "NOT", node } or node
  elseif self:accept "IS" then
    local node = { kind = "IS NULL", left }
    if self:accept "NOT" then node = { kind = "NOT", node } end
    self:expect "NULL"
    return node
  elseif self:accept "NOT" then
    return { kind = "NOT", self:negatable(left) or self:fail_for "IN, BETWEEN or LIKE" }
  end
  local node = self:negatable(left) or left
  local is_truth = node.value == nil or type(node.value) == "boolean"
  if not is_truth and not (self.token == ")" and self.depth > 0) then
    self:fail_for "a comparison"
  end
  return node
end

---@param operator "AND"|"OR"
---@param rule fun(self: filter.Parser): filter.Node
---@return filter.Node
function Parser:chain(operator, rule)
  local node = { kind = operator }
  repeat node[#node + 1] = rule(self) until not self:accept(operator)
  return node[2] and node or node[1]
end

---@return filter.Node
function Parser:conjunction() return self:chain("AND", self.predicate) end

---@return filter.Node
function Parser:disjunction() return self:chain("OR", self.conjunction) end

---@return filter.Node
function Parser:condition()
  local _, bad_at = utf8.len(self.text)
  if bad_at then self:fail("not UTF-8", bad_at) end
  if #self.text > BYTES_MAX then
    self:fail(("longer than %d bytes"):format(BYTES_MAX), utf8.offset(self.text, 0, BYTES_MAX + 1))
  end
  self:read "^\u{FEFF}"
  self:advance()
  local node = self:disjunction()
  if self.token ~= "" then self:fail_for "an operator or the end" end
  return node
end

---@param node filter.Node
---@param found filter.Node[]
---@return filter.Node[] found
local function conjuncts_of(node, found)
  if node.kind == "AND" then
    for _, operand in ipairs(node) do conjuncts_of(operand, found) end
  else
    found[#found + 1] = node
  end
  return found
end

---@param text string
---@return filter.Node[]? conjuncts The condition holds if all of these do.
---@return any fields Those that it reads; or, without conjuncts, what is wrong.
return function(text)
  local parser = setmetatable({ text = text, after = 1, depth = 0, fields = {} }, Parser)
  ---@type boolean, any
  local ok, result = pcall(parser.condition, parser)
  if ok then return conjuncts_of(result, {}), parser.fields end
  return nil, type(result) == "table" and result.problem or error(result, 0)
end
