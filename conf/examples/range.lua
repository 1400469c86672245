-- The exchange type x-range routes by a number in a header. Declare an exchange with the argument
-- header = "age", and bind queues to it with keys such as 0-17 and 18-120.
local moonhare = require "moonhare"
local range = moonhare.exchange "x-range"

function range:declare()
  self.header = self.arguments.header or moonhare.refuse "x-range needs the argument 'header'"
end

---@param binding moonhare.Binding
function range:bind(binding)
  local low, high = binding.key:match "^(%d+)%-(%d+)$"
  if not low then moonhare.refuse("key must look like 10-99, not %q", binding.key) end
  binding.low, binding.high = tonumber(low), tonumber(high)
end

---@param message moonhare.Message
function range:route(message)
  local n = message.headers[self.header]
  if type(n) ~= "number" then return end
  for _, binding in ipairs(self.bindings) do
    if binding.low <= n and n <= binding.high then message:deliver(binding) end
  end
end
