-- A minimal MCP server inside nginx: JSON replies, no session, and counts of the calls of each caller.
--
-- With a plain catalog, a payment's note can choose its answer. One that is pending or puzzling never ends.
-- With the working catalog, replies take 1 KB and every payment is pending. `status` then says that a `pay` has
-- completed, and each `payout` is owed a callback. A poll is a question about a pending payment.

local json = require("cjson")

local upstream = {}
local tool_lists = {}
local callers = {}

local INITIALIZED = '{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},'
  .. '"serverInfo":{"name":"bench","version":"1"}}'
local STATEMENT_LINE = [[2026-06-01 09:30 Transfer to a mobile wallet, 1,250.00 KES, ok\n]]
local DETAILS = [[,"trace":"f3c1a9e07b5d4c28","rail":"mobile_money","fee":{"amount":"13.00","currency":"KES"},]]
  .. [["source":{"account":"operations","name":"Example Traders Limited","country":"KE"},]]
  .. [["recipient":{"type":"mobile_wallet","network":"example-mobile","country":"KE","verified":true},]]
  .. [["events":[{"type":"created","at":"2026-06-01T09:30:00Z"},{"type":"screened","at":"2026-06-01T09:30:01Z"},]]
  .. [[{"type":"submitted","at":"2026-06-01T09:30:02Z"}],"attempts":1,"live":true,"failure":null]]

-- A result with two places for the reference. Its text is filled out to make the whole at least `bytes` long.
local function template(status, bytes, details)
  local opening = '{"content":[{"type":"text","text":"Payment %s is ' .. status .. "."
  local closing = '"}],"structuredContent":{"status":"' .. status .. '","reference":"%s"'
    .. (details or "") .. '},"isError":false}'
  local lines = math.ceil(((bytes or 0) - #opening - #closing) / #STATEMENT_LINE)
  return opening .. STATEMENT_LINE:rep(lines) .. closing
end

local COMPLETED, PENDING, LARGE = template("completed"), template("pending"), template("completed", 64000)
local WORKING_COMPLETED, WORKING_PENDING = template("completed", 1000, DETAILS), template("pending", 1000, DETAILS)
local BY_NOTE = {
  ["stay pending"] = { "WAIT-", PENDING },
  ["be puzzling"] = { "WAIT-", template("puzzling") },
  ["decline"] = { "PAY-", template("declined") },
  ["reply at length"] = { "PAY-", template("completed", 4000000) },
}
local USUAL = { "PAY-", COMPLETED }

local function counts_of(caller)
  -- `payouts` holds the amount of each, and the first `called_back` of them have had their callback.
  callers[caller] = callers[caller] or { reads = 0, payments = 0, polls = 0, payouts = {}, called_back = 0 }
  return callers[caller]
end

local function send(body)
  ngx.header.content_type = "application/json"
  ngx.header.content_length = #body
  ngx.print(body)
end

local function reply(id, member, value)
  send('{"jsonrpc":"2.0","id":' .. json.encode(id) .. ',"' .. member .. '":' .. value .. "}")
end

local function pay(params, counts, is_working)
  counts.payments = counts.payments + 1
  if params.name == "payout" then
    table.insert(counts.payouts, tonumber(params.arguments.amount))
    return "OUT-" .. #counts.payouts, WORKING_PENDING
  elseif is_working then
    return "SOON-" .. counts.payments, WORKING_PENDING
  end
  local answer = BY_NOTE[params.arguments.note] or USUAL
  return answer[1] .. counts.payments, answer[2]
end

local function status(params, counts, is_working)
  local reference = params.arguments.reference
  local kind = reference:sub(1, 4)
  if kind == "WAIT" or kind == "SOON" then
    counts.polls = counts.polls + 1
  else
    counts.reads = counts.reads + 1
  end
  if is_working then
    return reference, WORKING_COMPLETED
  end
  return reference, kind == "WAIT" and PENDING or kind == "LONG" and LARGE or COMPLETED
end

local function call(params, caller, catalog)
  local tool = params.name == "status" and status or pay
  local reference, result = tool(params, counts_of(caller), catalog == "working")
  return result:format(reference, reference)
end

function upstream.load_catalog(name, path)
  local file = assert(io.open(path))
  tool_lists[name] = file:read("*a")
  file:close()
end

function upstream.counts(caller)
  local counts = counts_of(caller)
  local owed = #counts.payouts - counts.called_back
  send(json.encode({ reads = counts.reads, payments = counts.payments, polls = counts.polls, callbacks_owed = owed }))
end

-- The amount of each payout that is owed a callback, by its reference. Each is given out once.
function upstream.take_callbacks(caller)
  local counts, owed = counts_of(caller), {}
  for number = counts.called_back + 1, #counts.payouts do
    owed["OUT-" .. number] = counts.payouts[number]
  end
  counts.called_back = #counts.payouts
  send(json.encode(owed))
end

function upstream.mcp(caller, catalog)
  if ngx.req.get_method() ~= "POST" then
    return ngx.exit(ngx.HTTP_NOT_ALLOWED)
  end
  ngx.req.read_body()
  local message = json.decode(ngx.req.get_body_data())
  if message.id == nil then
    ngx.status = ngx.HTTP_ACCEPTED
    ngx.header.content_length = 0
  elseif message.method == "tools/call" then
    reply(message.id, "result", call(message.params, caller, catalog))
  elseif message.method == "tools/list" then
    reply(message.id, "result", tool_lists[catalog])
  elseif message.method == "initialize" then
    reply(message.id, "result", INITIALIZED)
  elseif message.method == "ping" then
    reply(message.id, "result", "{}")
  else
    -- To `server/discover`, this tells a client to fall back to `initialize`.
    reply(message.id, "error", '{"code":-32601,"message":"Method not found"}')
  end
end

return upstream
