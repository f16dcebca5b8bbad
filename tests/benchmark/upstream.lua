-- A minimal MCP server inside nginx: JSON replies, no session, and counts of payments and polls per caller.
-- A payment's note can choose its status. One that is pending or puzzling never ends, and a poll is a question about it.

local json = require("cjson")

local upstream = {}
local tool_lists = {}
local payments = {}
local polls = {}

local INITIALIZED = '{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},'
  .. '"serverInfo":{"name":"bench","version":"1"}}'
local COMPLETED = [[{"content":[{"type":"text","text":"Payment %s is completed."}],]]
  .. [["structuredContent":{"status":"completed","reference":"%s"},"isError":false}]]
local PENDING = COMPLETED:gsub("completed", "pending")
local BY_NOTE = {
  ["stay pending"] = { "WAIT-", PENDING },
  ["be puzzling"] = { "WAIT-", (COMPLETED:gsub("completed", "puzzling")) },
  ["decline"] = { "PAY-", (COMPLETED:gsub("completed", "declined")) },
}
local USUAL = { "PAY-", COMPLETED }

local function send(body)
  ngx.header.content_type = "application/json"
  ngx.header.content_length = #body
  ngx.print(body)
end

local function reply(id, member, value)
  send('{"jsonrpc":"2.0","id":' .. json.encode(id) .. ',"' .. member .. '":' .. value .. "}")
end

local function call(params, caller)
  local reference, template = params.arguments.reference, COMPLETED
  if params.name == "pay" then
    payments[caller] = (payments[caller] or 0) + 1
    local answer = BY_NOTE[params.arguments.note] or USUAL
    reference, template = answer[1] .. payments[caller], answer[2]
  elseif reference:sub(1, 5) == "WAIT-" then
    polls[caller], template = (polls[caller] or 0) + 1, PENDING
  end
  return template:format(reference, reference)
end

function upstream.load_catalog(name, path)
  local file = assert(io.open(path))
  tool_lists[name] = file:read("*a")
  file:close()
end

function upstream.payments(caller)
  send(tostring(payments[caller] or 0))
end

function upstream.polls(caller)
  send(tostring(polls[caller] or 0))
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
    reply(message.id, "result", call(message.params, caller))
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
