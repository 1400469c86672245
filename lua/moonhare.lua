---@meta moonhare
-- Type annotations of the API, for editors that use lua-language-server. The broker does not load
-- this file; docs/lua.md is the reference.
-- luacheck: no unused

---A decoded AMQP field. A decimal is a float, and a timestamp is an integer of seconds.
---@alias moonhare.Value string|number|boolean|table

---The same table in every call. It takes fields of your own.
---@class moonhare.Binding
---@field key string
---@field arguments table<string, moonhare.Value>
---@field destination string The name of the queue or exchange that it leads to.
---@field destination_type "queue"|"exchange"
---@field [string] any

---Read-only, and good only until `route` returns.
---@class moonhare.Message
---@field routing_key string
---@field exchange string The exchange that it was published to.
---@field body string Each read makes a copy.
---@field size integer Of the body, in bytes.
---@field headers table<string, moonhare.Value> Never nil.
---@field content_type? string
---@field content_encoding? string
---@field delivery_mode? integer
---@field priority? integer
---@field correlation_id? string
---@field reply_to? string
---@field expiration? string
---@field message_id? string
---@field timestamp? integer
---@field type? string
---@field user_id? string
---@field app_id? string
---@field cluster_id? string
local Message = {}

---Sends the message where the binding leads, once `route` has returned.
---@param binding moonhare.Binding A current binding of this exchange.
function Message:deliver(binding) end

---An exchange type, and as `self` one declared exchange of it. It takes fields of your own.
---@class moonhare.Exchange
---@field name string
---@field vhost string
---@field arguments table<string, moonhare.Value>
---@field bindings moonhare.Binding[] In order of creation. Do not change it.
---@field declare? fun(self: moonhare.Exchange)
---@field bind? fun(self: moonhare.Exchange, binding: moonhare.Binding)
---@field unbind? fun(self: moonhare.Exchange, binding: moonhare.Binding)
---@field route fun(self: moonhare.Exchange, message: moonhare.Message)
---@field [string] any

---Each takes a text, or a format and values as string.format does.
---@class moonhare.Log
---@field info fun(format: any, ...: any)
---@field warning fun(format: any, ...: any)
---@field error fun(format: any, ...: any)

---@class moonhare
---@field options table<string, any> The script's `options` in the configuration.
---@field log moonhare.Log
local moonhare = {}

---Defines an exchange type. Give the result a method `route`.
---@param name string
---@return moonhare.Exchange
function moonhare.exchange(name) end

---Ends the call, and refuses the operation with this text. It does not return, even to `pcall`.
---@param format string A plain text if no values follow.
---@param ... any
---@return any
function moonhare.refuse(format, ...) end

---@return integer milliseconds Since 1970.
function moonhare.now() end

return moonhare
