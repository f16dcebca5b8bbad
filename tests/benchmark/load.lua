-- The wrk script: sends one workload, checks every reply, and prints a summary as a line of JSON.
-- Its settings are the BENCH_ variables that load.py sets.

local PAYEES = 100000
local READ = '{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"%sstatus",'
  .. '"arguments":{"reference":"REF-%d"}}}'
local PAY = '{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"%spay","arguments":'
  .. '{"payee":"+2547120%05d","amount":"%d","currency":"KES","note":"Invoice %d","idempotency_key":"bench-%012d"}}}'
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

local function succeeded(body)
  return has(body, '"status":"completed"')
    and (has(body, '"isError":false') or is_peer and not has(body, '"isError":true'))
    and (not is_decided or has(body, '"state":"succeeded"') and has(body, '"replayed":false'))
end

local workloads = {
  read = {
    body = function(id) return READ:format(id, prefix, id) end,
    is_right = function(body, id) return succeeded(body) and has(body, '"reference":"REF-' .. id .. '"') end,
  },
  pay = {
    -- No payee is paid the same amount twice, so no call is held as a likely duplicate.
    body = function(id) return PAY:format(id, prefix, id % PAYEES, 10 + math.floor(id / PAYEES), id, id) end,
    is_right = function(body) return succeeded(body) and has(body, '"reference":"PAY-') end,
  },
  list = {
    body = function(id) return LIST:format(id) end,
    is_right = function(body)
      return count(body, '"inputSchema":') - count(body, '"name":"lango_') == tools_listed
    end,
  },
}

local only_workload = workloads[setting("WORKLOAD")]
local awaited, sessions = {}, {}

local function workload_of(id)
  return only_workload or id % payment_every == 0 and workloads.pay or workloads.read
end

-- Global, because `done` runs in another Lua state and can read only a thread's globals.
last_id, right, paid, wrong, first_wrong = tonumber(setting("LAST_ID")), 0, 0, 0, ""

function init()
  for session in setting("SESSIONS"):gmatch("%S+") do
    table.insert(sessions, session)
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
    paid = paid + (workload_of(id) == workloads.pay and 1 or 0)
  else
    wrong = wrong + 1
    if wrong == 1 then
      first_wrong = "HTTP " .. status .. " " .. body:sub(1, 1000)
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
