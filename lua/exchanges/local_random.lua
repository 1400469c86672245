-- x-local-random: RabbitMQ 4 picks one of the bound queues that are on the publisher's node. Here
-- all are, so it routes as `x-random`.
local moonhare = require "moonhare"
local local_random = moonhare.exchange "x-local-random"

function local_random:declare() self:build_on "x-random" end

---@param binding moonhare.Binding
function local_random:bind(binding)
  if binding.key ~= "" then
    moonhare.refuse("a binding of %q must have the empty key, not %q", self.name, binding.key)
  end
end

---@param message moonhare.Message
function local_random.route(_, message) message:pass() end
