-- A batch of session operations, and the news for a worker's cache. The twin of embedded.py.
--
-- KEYS[1]  the log of changes, a stream; operations name their other keys by index
-- ARGV     the operations of protocol.py as JSON, the worker's cursor in the log, the time in µs or 0,
--          the length of the log, and the most news in a reply

local LOG, cursor, LOG_LENGTH, NEWS = KEYS[1], ARGV[2], ARGV[4], ARGV[5]
local call, format = redis.call, string.format
local clock = call('TIME')
local now = math.floor((ARGV[3] ~= '0' and ARGV[3] or clock[1] * 1000000 + clock[2]) / 1000)
local NOW, NOTHING = format('%d', now), {0, 0, 0, {}}
local OWN = {[':version'] = true, [':used'] = true, [':written'] = true, [':taken'] = true}

local function announce(id, version)
  return call('XADD', LOG, 'MAXLEN', '~', LOG_LENGTH, '*', id, version)
end

local function read(key)
  local flat, fields = call('HGETALL', key), {}
  for i = 1, #flat, 2 do
    if not OWN[flat[i]] then fields[flat[i]] = flat[i + 1] end
  end
  return fields
end

local function write(key, op)
  for field, text in pairs(op.changed) do call('HSET', key, field, text) end
  for _, field in ipairs(op.removed) do call('HDEL', key, field) end
end

-- The TTL only frees memory. What counts is this, which a manual clock can move.
local function live(key, op)
  local version, used, written = unpack(call('HMGET', key, ':version', ':used', ':written'))
  if not version then return nil end
  local result = {tonumber(version), used + op.lifetime[1] - now, written + op.lifetime[2] - now, {}}
  return result[2] > 0 and result[3] > 0 and result or nil
end

-- A user's index lists their sessions until the latest that each could last, so it misses none.
local function index(op)
  if not op.index then return end
  call('ZREMRANGEBYSCORE', KEYS[op.index], '-inf', NOW)
  call('ZADD', KEYS[op.index], format('%d', now + op.lifetime[2]), op.id)
  call('PEXPIRE', KEYS[op.index], format('%d', op.lifetime[2]))
end

local function expire(key, result)
  call('PEXPIRE', key, format('%d', math.min(result[2], result[3])))
  return result
end

local operations = {}

function operations.Renew(key, op)
  local result = live(key, op)
  if not result then return NOTHING end
  if op.lifetime[1] - result[2] < op.lifetime[3] then return result end
  call('HSET', key, ':used', NOW)
  result[2] = op.lifetime[1]
  return expire(key, result)
end

function operations.Load(key, op)
  local result = operations.Renew(key, op)
  if result ~= NOTHING then result[4] = read(key) end
  return result
end

function operations.Save(key, op)
  if op.marker and not call('SET', KEYS[op.marker], 1, 'NX', 'PX', format('%d', op.remember_for)) then
    return NOTHING
  end
  if op.previous_key and live(KEYS[op.previous_key], op) then
    call('RENAME', KEYS[op.previous_key], key)
    if op.index then call('ZREM', KEYS[op.index], op.previous) end
    announce(op.previous, 0)
  end
  if not op.create and not live(key, op) then return NOTHING end
  write(key, op)
  call('HSET', key, ':used', NOW, ':written', NOW)
  local version = call('HINCRBY', key, ':version', 1)
  index(op)
  announce(op.id, version)
  return expire(key, {version, op.lifetime[1], op.lifetime[2], {}})
end

function operations.Delete(key, op)
  if op.index then call('ZREM', KEYS[op.index], op.id) end
  if call('UNLINK', key) == 1 then announce(op.id, 0) end
  return NOTHING
end

function operations.Take(key, op)
  local version, last = unpack(call('HMGET', key, ':version', ':taken'))
  if not version then return NOTHING end
  last = last and cjson.decode(last)
  if last and last[1] == op.token then return {tonumber(version), 0, 0, last[2]} end
  local taken = {}
  for field, text in pairs(read(key)) do
    if field:sub(1, #op.prefix) == op.prefix then
      taken[field] = text
      call('HDEL', key, field)
    end
  end
  if next(taken) then
    call('HSET', key, ':taken', cjson.encode({op.token, taken}))
    version = call('HINCRBY', key, ':version', 1)
    announce(op.id, version)
  end
  return {tonumber(version), 0, 0, taken}
end

function operations.UserSessions(_, op)
  local ids = {}
  for _, id in ipairs(call('ZRANGE', KEYS[op.index], 0, 255)) do ids[id] = '' end
  return {0, 0, 0, ids}
end

function operations.UserData(key, op)
  write(key, op)
  return {0, 0, 0, read(key)}
end

-- If the worker's last entry is not in the log, then the log was trimmed or lost, and so may be changes.
local function news()
  local entries = cursor ~= '' and call('XRANGE', LOG, cursor, '+', 'COUNT', NEWS + 1) or {}
  if not entries[1] or entries[1][1] ~= cursor then return announce('', 0), cjson.null end
  local changes = {}
  for i = 2, #entries do changes[i - 1] = entries[i][2] end
  return entries[#entries][1], changes
end

local results = {}
for i, op in ipairs(cjson.decode(ARGV[1])) do results[i] = operations[op.kind](KEYS[op.key or 1], op) end
return cjson.encode({results, news()})
