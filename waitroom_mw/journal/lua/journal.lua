-- One bounded step of a room's journal: drop what is too old, and turn the head of the trail into a page.
-- The twin of EmbeddedPages.step in pages.py.
-- Returns 1 if there is more to do, and -1 if Redis is full.
--
-- KEYS     the trail and its length; the extent, pages, times and index; a mark that these notes were taken
-- ARGV[1]  the time in microseconds, or 0 for the clock of Redis
-- ARGV[2]  for how many milliseconds a page is kept, or 0 to drop nothing
-- ARGV[3]  the most entries
-- ARGV[4]  entries of the worker's own, to put at the end of the trail

local TRAIL, LENGTH, EXTENT, PAGES, TIMES, INDEX, TAKEN = unpack(KEYS)
local PAGE, TAIL, GAP = 500, 10, '24'
local call, keep, most, notes = redis.call, tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4]

local now = math.floor(ARGV[1] / 1000)
if now == 0 then
  local clock = call('TIME')
  now = clock[1] * 1000 + math.floor(clock[2] / 1000)
end

local function add(field, amount) return call('HINCRBY', EXTENT, field, string.format('%d', amount)) end

local function count(text)
  local entries, at = 0, 0
  while at do entries, at = entries + 1, string.find(text, '\n', at + 1, true) end
  return entries
end

-- Calls `change` with the pages that the index has for each visit of a page. Returns the page's gaps.
local function reindex(page, change)
  local gaps, seen, tails = 0, {[''] = true}, {}
  for kind, id in string.gmatch('\n' .. page, '\n%[%d+,(%d+),"(%x*)[^\n]*') do
    local tail = string.sub(id, -TAIL)
    if kind == GAP then gaps = gaps + 1 end
    if not seen[tail] then seen[tail], tails[#tails + 1] = true, tail end
  end
  for first = 1, #tails, PAGE do
    local fields = {}
    for i, was in ipairs(call('HMGET', INDEX, unpack(tails, first, math.min(#tails, first + PAGE - 1)))) do
      local tail, numbers = tails[first + i - 1], change(was or '')
      if numbers == '' then call('HDEL', INDEX, tail) else fields[#fields + 1], fields[#fields + 2] = tail, numbers end
    end
    if #fields > 0 then call('HSET', INDEX, unpack(fields)) end
  end
  return gaps
end

-- A Redis that is out of memory takes no newcomers, so the journal gives way.
local function drop_page()
  local member, time = unpack(call('ZRANGE', TIMES, 0, 0, 'WITHSCORES'))
  if not member or keep == 0 then return false end
  if not FULL and tonumber(time) > now - keep and add('entries', 0) <= most then return false end
  local number = tonumber(member)
  local page = call('HGET', PAGES, number)
  call('ZREM', TIMES, member)
  call('HDEL', PAGES, number)
  call('HSET', EXTENT, 'dropped_until', time, 'first_page', number + 1)
  if page then
    add('gaps', -reindex(page, function(numbers) return (string.gsub(numbers, '^%d+ ', '')) end))
    add('entries', -count(page))
    add('dropped', count(page))
  end
  return true
end

local function take_page()
  local records, entries = {}, 0
  while entries < PAGE do
    local record = call('LPOP', TRAIL)
    if not record then break end
    records[#records + 1], entries = record, entries + count(record)
  end
  if entries < PAGE then call('DEL', LENGTH) else call('DECRBY', LENGTH, entries) end
  if entries == 0 then return false end

  local page, number = table.concat(records, ',\n'), add('last_page', 1)
  local latest = call('ZRANGE', TIMES, -1, -1, 'WITHSCORES')[2]
  call('HSET', PAGES, number, page)
  call('ZADD', TIMES, string.format('%d', math.max(now, latest or 0)), string.format('%012d', number))
  local suffix = number .. ' '
  add('gaps', reindex(page, function(numbers) return numbers .. suffix end))
  add('entries', entries)
  return entries >= PAGE
end

local dropped = drop_page()
if FULL then return -1 end
if notes ~= '' and call('SET', TAKEN, 1, 'NX', 'EX', 600) then
  call('RPUSH', TRAIL, notes)
  call('INCRBY', LENGTH, count(notes))
end
return (take_page() or dropped) and 1 or 0
