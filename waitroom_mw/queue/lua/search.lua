-- One slice of a search through some sorted sets. Short sets take one call between them.
--
-- KEYS     the sets
-- ARGV     a pattern, the size of a slice, and where to go on: the number of a set and a cursor in it
-- Returns  where the next slice goes on (0 after the last set), and the members that matched

local pattern, slice, set, cursor = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4]
local found, seen = {}, 0
while KEYS[set] and seen < slice do
  seen = seen + redis.call('ZCARD', KEYS[set])
  local reply = redis.call('ZSCAN', KEYS[set], cursor, 'MATCH', pattern, 'COUNT', slice)
  for i = 1, #reply[2], 2 do found[#found + 1] = reply[2][i] end
  cursor = reply[1]
  if cursor == '0' then set = set + 1 end
end
return cjson.encode({KEYS[set] and set or 0, cursor, found})
