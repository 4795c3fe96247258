-- Rows that expire. The twin of _EmbeddedTable in table.py.
--
-- KEYS     texts (a hash), scores and expiries (sorted sets)
-- ARGV     the operations as JSON, each led by its name; the time in µs or 0; the bound of a sweep
-- Returns  their results as JSON

local TEXTS, SCORES, EXPIRIES = unpack(KEYS)
local clock = redis.call('TIME')
local now = math.floor((ARGV[2] ~= '0' and ARGV[2] or clock[1] * 1000000 + clock[2]) / 1000 + 0.5)

local function whole(number) return string.format('%d', number) end

local function remove(...)
  redis.call('HDEL', TEXTS, ...)
  redis.call('ZREM', SCORES, ...)
  redis.call('ZREM', EXPIRIES, ...)
end

local function read(key)
  local expiry = tonumber(redis.call('ZSCORE', EXPIRIES, key))
  return expiry and expiry > now and redis.call('HGET', TEXTS, key) or ''
end

local function write(key, text, lasts, score)
  redis.call('HSET', TEXTS, key, text)
  redis.call('ZADD', SCORES, whole(score), key)
  redis.call('ZADD', EXPIRIES, whole(now + lasts), key)
end

local operations = {}

function operations.get(key) return cjson.encode(read(key)) end

function operations.put(key, text, lasts, score, expect)
  if expect ~= cjson.null and read(key) ~= expect then return tostring(read(key) == text) end
  if text == '' then remove(key) else write(key, text, lasts, score) end
  return 'true'
end

function operations.add(key, amount, lasts, limit)
  local before = tonumber(read(key))
  local total = (before or 0) + amount
  if total <= limit then
    if before then redis.call('HSET', TEXTS, key, whole(total)) else write(key, whole(total), lasts, 0) end
  end
  return whole(total)
end

function operations.size() return whole(redis.call('ZCOUNT', EXPIRIES, '(' .. whole(now), '+inf')) end

function operations.rows(count, skip, low, high)
  local start, rows = redis.call('ZCOUNT', SCORES, '-inf', '(' .. whole(low)) + skip, {}
  local found = count > 0 and redis.call('ZRANGE', SCORES, start, start + count - 1, 'WITHSCORES') or {}
  for i = 1, #found, 2 do
    local key, score = found[i], tonumber(found[i + 1])
    if score > high then break end
    local text = read(key)
    if text ~= '' then rows[#rows + 1] = string.format('[%s,%d,%s]', cjson.encode(key), score, cjson.encode(text)) end
  end
  return '[' .. table.concat(rows, ',') .. ']'
end

local due = redis.call('ZRANGE', EXPIRIES, '-inf', whole(now), 'BYSCORE', 'LIMIT', 0, ARGV[3])
if #due > 0 then remove(unpack(due)) end

local batch, results = cjson.decode(ARGV[1]), {}
for _, operation in ipairs(FULL and batch or {}) do
  if operation[1] == 'add' or operation[1] == 'put' and operation[3] ~= '' then
    return redis.error_reply('OOM there is no memory for a new row')
  end
end
for i, operation in ipairs(batch) do results[i] = operations[operation[1]](unpack(operation, 2)) end
return '[' .. table.concat(results, ',') .. ']'
