-- Some holders, those whose lease ends first. Returns each one's id, lease and first admission.
--
-- KEYS     leases and admitted
-- ARGV[1]  how many

local holders, leases = {}, redis.call('ZRANGE', KEYS[1], 0, ARGV[1] - 1, 'WITHSCORES')
for i = 1, #leases, 2 do
  local admitted = redis.call('HGET', KEYS[2], leases[i])
  if admitted then holders[#holders + 1] = {leases[i], leases[i + 1], admitted} end
end
return cjson.encode(holders)
