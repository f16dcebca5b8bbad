-- The wrk script: sends one workload, checks every reply, and prints a summary as a line of JSON.
-- Its settings are the BENCH_ variables that load.py sets.

local PAYEES = 100000
-- A prime, so that stepping by it visits every payee once before any comes again.
local PAYEE_STEP = 7919
local READ = '{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"%sstatus",'
  .. '"arguments":{"reference":"%s-%d"}}}'
local PAY = '{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"%s","arguments":'
  .. '{"payee":"+2547120%05d","amount":"%d","currency":"KES","note":"Invoice %d","idempotency_key":"%s"}}}'
local NESTED = '{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"request","arguments":'
  .. '{"service":"payments","method":"create","request":{"payee":"+2547121%05d","note":"Invoice %d",'
  .. '"money":{"amount":"%d","currency":"KES"}},"idempotency_key":"bench-%012d"}}}'
local LISTED = '{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"pay_many","arguments":'
  .. '{"currency":"KES","transfers":[%s],"idempotency_key":"bench-%012d"}}}'
local ITEM = '{"payee":"+2547122%05d","amount":"%d","note":"Invoice %d"}'
local LIST = '{"jsonrpc":"2.0","id":%d,"method":"tools/list"}'
local SUMMARY = '{"right":%d,"paid":%d,"wrong":%d,"first_wrong":"%s","lost":%d,"last_id":%d,'
  .. '"duration_us":%d,"p50_us":%d,"p99_us":%d}'

local function has(body, text)
  return body:find(text, 1, true) ~= nil
end

local function count(body, text)
  local found, position = -1, 0
  repeat
    found, position = found + 1, body:find(text, position + 1, true)
  until not position
  return found
end

local function setting(name)
  return os.getenv("BENCH_" .. name)
end

local tools_listed, id_step = tonumber(setting("TOOLS")), tonumber(setting("ID_STEP"))
local payment_every, prefix = tonumber(setting("PAYMENT_EVERY")), setting("PREFIX")
local is_decided, is_peer = setting("KIND") == "lango", setting("KIND") == "peer"

local status_every, is_working = tonumber(setting("STATUS_EVERY")), setting("WORKING_TOKENS") ~= ""
local least_bytes = is_working and 1000 or 0

-- The upstream's own answer came through whole, and Lango neither refused, held nor replayed the call.
local function is_answered(body, status, state)
  return has(body, '"status":"' .. status .. '"')
    and #body >= least_bytes
    and (has(body, '"isError":false') or is_peer and not has(body, '"isError":true'))
    and (not is_decided
      or has(body, '"decision":"allow"') and has(body, '"state":"' .. state .. '"') and has(body, '"replayed":false'))
end

local function read_of(kind, bytes)
  return {
    body = function(id) return READ:format(id, prefix, kind, id) end,
    is_right = function(body, id)
      return is_answered(body, "completed", "succeeded")
        and #body >= bytes
        and has(body, '"reference":"' .. kind .. "-" .. id .. '"')
    end,
  }
end

-- In both loads no payee is paid the same amount twice, so no call is held as a likely duplicate.
local plain_payment = {
  body = function(id)
    local amount = 10 + math.floor(id / PAYEES)
    return PAY:format(id, prefix .. "pay", id % PAYEES, amount, id, ("bench-%012d"):format(id))
  end,
  is_right = function(body) return is_answered(body, "completed", "succeeded") and has(body, '"reference":"PAY-') end,
}

local nested_payment = {
  body = function(id) return NESTED:format(id, id % PAYEES, id, 10 + math.floor(id / PAYEES), id) end,
  is_right = plain_payment.is_right,
}

local items_per_list = tonumber(setting("ITEMS_PER_LIST"))
local listed_payment = {
  body = function(id)
    local items = {}
    for number = id * items_per_list, (id + 1) * items_per_list - 1 do
      table.insert(items, ITEM:format(number % PAYEES, 10 + math.floor(number / PAYEES), number))
    end
    return LISTED:format(id, table.concat(items, ","), id)
  end,
  is_right = plain_payment.is_right,
}

-- Shaped like a random UUID, so keys land all over an index. The id at its end makes it unique.
local function scattered_key(id)
  local random = math.random
  return ("%08x-%04x-4%03x-8%03x-%012x"):format(random(0x7fffffff), random(0xffff), random(0xfff), random(0xfff), id)
end

local working_payment = {
  body = function(id)
    local tool, payee = id % status_every == 0 and "pay" or "payout", id * PAYEE_STEP % PAYEES
    return PAY:format(id, tool, payee, 100 + payee % 900 + math.floor(id / PAYEES), id, scattered_key(id))
  end,
  is_right = function(body, id)
    return is_answered(body, "pending", "pending")
      and has(body, id % status_every == 0 and '"reference":"SOON-' or '"reference":"OUT-')
  end,
}

local workloads = {
  read = read_of("REF", 0),
  large = read_of("LONG", 64000),
  pay = is_working and working_payment or plain_payment,
  nested = nested_payment,
  listed = listed_payment,
  list = {
    body = function(id) return LIST:format(id) end,
    is_right = function(body)
      return count(body, '"inputSchema":') - count(body, '"name":"lango_') == tools_listed
    end,
  },
}

local pays = { [workloads.pay] = true, [nested_payment] = true, [listed_payment] = true }

local only_workload = workloads[setting("WORKLOAD")]
local awaited, sessions, authorizations = {}, {}, {}

local function workload_of(id)
  return only_workload or id % payment_every == 0 and workloads.pay or workloads.read
end

-- Global, because `done` runs in another Lua state and can read only a thread's globals.
last_id, right, paid, wrong, first_wrong = tonumber(setting("LAST_ID")), 0, 0, 0, ""

function init()
  for session in setting("SESSIONS"):gmatch("%S+") do
    table.insert(sessions, session)
  end
  if is_working then
    math.randomseed(last_id)
    for token in io.lines(setting("WORKING_TOKENS")) do
      table.insert(authorizations, "Bearer " .. token)
    end
  end
  wrk.method = "POST"
  if setting("TOKEN") ~= "" then
    wrk.headers["Authorization"] = "Bearer " .. setting("TOKEN")
  end
  wrk.headers["Content-Type"] = "application/json"
  wrk.headers["Accept"] = "application/json, text/event-stream"
  wrk.headers["MCP-Protocol-Version"] = "2025-11-25"
end

function request()
  last_id = last_id + id_step
  awaited[last_id] = true
  if #sessions > 0 then
    wrk.headers["Mcp-Session-Id"] = sessions[last_id % #sessions + 1]
  end
  if is_working then
    wrk.headers["Authorization"] = authorizations[math.random(#authorizations)]
  end
  return wrk.format(nil, nil, nil, workload_of(last_id).body(last_id))
end

function response(status, _, body)
  body = body or ""
  if is_peer then
    body = body:gsub("%s", "")
  end
  local id = tonumber(body:match('"id":(%d+)[,}]'))
  if status == 200 and awaited[id] and workload_of(id).is_right(body, id) then
    awaited[id] = nil
    right = right + 1
    paid = paid + (pays[workload_of(id)] and 1 or 0)
  else
    wrong = wrong + 1
    if wrong == 1 then
      first_wrong = "HTTP " .. status .. " " .. body:sub(1, 2000)
    end
  end
end

local only_thread

function setup(thread)
  only_thread = thread
end

function done(summary, latency)
  local errors = summary.errors
  local escaped = only_thread:get("first_wrong"):gsub('[%c"\\\128-\255]', function(character)
    return ("\\u%04x"):format(character:byte())
  end)
  print(SUMMARY:format(
    only_thread:get("right"),
    only_thread:get("paid"),
    only_thread:get("wrong"),
    escaped,
    errors.connect + errors.read + errors.write + errors.timeout,
    only_thread:get("last_id"),
    summary.duration,
    latency:percentile(50),
    latency:percentile(99)
  ))
end
