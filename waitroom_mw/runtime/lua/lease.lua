-- An exclusive lease. The twin of EmbeddedLeases in lease.py.
--
-- KEYS[1]  the lease, a hash
-- ARGV     action (take, renew, release or look), token, note, duration in ms, time in µs or 0
-- Returns  the holder afterwards as JSON, [token, note, since], or null

local key, action, token, note, duration = KEYS[1], unpack(ARGV, 1, 4)
local clock = redis.call('TIME')
local now = math.floor((ARGV[5] ~= '0' and ARGV[5] or clock[1] * 1000000 + clock[2]) / 1000)

local held = redis.call('HMGET', key, 'token', 'note', 'since', 'ends')
if not held[1] or tonumber(held[4]) <= now then held = nil end
local mine = held and held[1] == token

if action == 'release' and mine then
  redis.call('DEL', key)
elseif (action == 'take' and not held) or (mine and action ~= 'look') then
  held = held or {token, note, string.format('%d', now)}
  redis.call('HSET', key, 'token', token, 'note', held[2], 'since', held[3], 'ends', now + duration)
  redis.call('PEXPIRE', key, duration)
end
return held and cjson.encode({held[1], held[2], held[3]}) or 'null'
