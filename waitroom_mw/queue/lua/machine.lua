-- Every transition of a line. The twin of machine.py, which gives the reasons, function for function.
-- Returns a Reply of protocol.py as JSON, written with %d since cjson keeps only 14 digits.

local LOOK, POLL, ACT, JOIN, VOUCH, CLAIM = 0, 1, 2, 3, 4, 5
local EXPIRED, COMPLETED, LEFT, RESET, REMOVED = 0, 1, 2, 3, 5
local NO_SALE = -1
local Where = {NOWHERE = 0, PRESENT = 1, AWAY = 2, HOLDING = 3, LAPSED = 4}
local TOKEN, FEED, OVERDUE, NEXT_FEW, FRONT = 60000000, 500, 3000, 3, -2 ^ 52
local RECENT, MILLION, ENDED_FOR, ENDED_MOST = 50, 1000000, 3600000000, 100000
local AFTER_HOLD, UNLIMITED, FOREVER, LAST_FEW, SWEEP = 120000, 100000000, 2 ^ 52, 10, tonumber(ARGV[3])
local LISTED, ENDINGS = 10, {[COMPLETED] = Kind.COMPLETED, [LEFT] = Kind.LEFT, [REMOVED] = Kind.REMOVED}

local journeys, cut_off = {}, 0
local more, just_lapsed = 0, {}
local asleep, unproven = redis_call('ZCARD', ASLEEP), redis_call('ZCARD', UNPROVEN)

local function score(key, id) return tonumber(redis_call('ZSCORE', key, id)) end
local function count(key, up_to) return redis_call('ZCOUNT', key, '-inf', format('%d', up_to)) end
local function add(name, amount) state[name] = state[name] + amount end

local function range(key, start, stop, ...)
  return start < stop and redis_call('ZRANGE', key, start, stop - 1, ...) or {}
end

local function drop_first(key, how_many)
  return how_many > 0 and redis_call('ZREMRANGEBYRANK', key, 0, how_many - 1) or 0
end

local function expire_first(key, how_many, why)
  if trail.on then
    for _, id in ipairs(range(key, 0, how_many)) do note(Kind.EXPIRED, id, 0, 0, 0, why) end
  end
  return drop_first(key, how_many)
end

-- Results

local NO_ROOM = '[3]'
local function gone(reason, ago) return format('[2,%d,%d]', reason, ago or 0) end
local function wait(order, position, ttl) return format('[0,%d,%d,%d]', order, position, ttl) end

local function pass(order, lease, first, fresh)
  return format('[1,%d,%d,%d,%d]', order, lease_end(lease) - state.now, first + limits.max_stay - state.now, fresh)
end

-- Units

local function kept_asleep() return max(0, limits.retention - limits.poll_longest - OVERDUE) end

local function sell(id, units)
  local completed = score(ENDED, COMPLETED .. id)
  if score(SALES, id) or completed and completed < state.listed_from then return false end
  add('last_sale', 1)
  redis_call('ZADD', SALES, format('%d', sale_score(state.last_sale, units)), id)
  add('listed', units)
  if state.last_sale > SALES_KEPT then
    local oldest = sale_units(redis_call('ZPOPMIN', SALES)[2])
    add('listed', -oldest)
    add('unlisted', oldest)
  end
  state.taken = max(state.taken, state.listed + state.unlisted)
  return true
end

local function spare_units(regaining)
  local reserved = redis_call('ZCOUNT', RESERVED, format('(%d', state.now), '+inf')
  if regaining and (score(RESERVED, regaining) or 0) > state.now then reserved = reserved - 1 end
  local sleepers = asleep > 0 and asleep - count(ASLEEP, state.due_at + kept_asleep()) or 0
  return limits.supply - state.taken - state.active - reserved - sleepers
end

local function reserve(id, kept_until, has_pass)
  if limits.supply < FOREVER and not score(SALES, id) then
    kept_until = max(kept_until, math.abs(score(RESERVED, id) or 0))
    redis_call('ZADD', RESERVED, format('%d', has_pass and -kept_until or kept_until), id)
  end
end

local function pass_keeps_unit(id, does)
  local kept_until = score(RESERVED, id)
  if kept_until then redis_call('ZADD', RESERVED, format('%d', math.abs(kept_until) * (does and -1 or 1)), id) end
end

-- Passes

local function wake(id)
  local found = asleep > 0 and redis_call('ZREM', ASLEEP, id) or 0
  asleep = asleep - found
  return found == 1
end

local function prove(id)
  if unproven > 0 then unproven = unproven - redis_call('ZREM', UNPROVEN, id) end
end

local function drop_place(id)
  wake(id)
  prove(id)
  if redis_call('ZREM', PLACES, id) == 1 then
    add('places', -1)
    add('present', -redis_call('ZREM', PRESENT, id))
  end
end

local function first_admission(id) return tonumber(redis_call('HGET', ADMITTED, id)) end

local function idle_timeout(came_back)
  local shortest, timeout = limits.idle_shortest, limits.idle_longest
  if state.completed > 0 then timeout = shortest + floor((timeout - shortest) * state.completion / MILLION) end
  return came_back == 0 and min(timeout, limits.idle_unproven) or timeout
end

local function seat(id, order, first, came_back)
  drop_place(id)
  redis_call('ZREM', LAPSED, id)
  pass_keeps_unit(id, true)
  redis_call('HSET', ADMITTED, id, format('%d', first))
  local lease = lease_score(state.now + idle_timeout(came_back), came_back)
  add('active', redis_call('ZADD', LEASES, format('%d', lease), id))
  return pass(order, lease, first, 1)
end

local function renew(id, lease, first, active_at, hold, came_back)
  local ends = max(lease_end(lease), active_at + hold)
  came_back = max(ticket_came_back(lease), came_back)
  if active_at <= first + limits.max_stay then ends = max(ends, active_at + idle_timeout(came_back)) end
  if came_back > ticket_came_back(lease) then ends = max(ends, first + idle_timeout()) end
  local renewed = lease_score(ends, came_back)
  if renewed ~= lease then redis_call('ZADD', LEASES, format('%d', renewed), id) end
  return renewed
end

local function free(id, first, counts, handed_back)
  add('active', -redis_call('ZREM', LEASES, id))
  redis_call('HDEL', ADMITTED, id)
  redis_call('ZADD', LAPSED, format('%d', first), id)
  pass_keeps_unit(id, false)
  add('ended', 1)
  if counts then
    state.judged = min(state.judged + 1, RECENT)
    add('completion', floor(((handed_back and MILLION or 0) - state.completion) / state.judged))
  end
end

local function lapse(id, lease)
  local first = first_admission(id)
  add('lapsed', 1)
  if lease_end(lease) > first + limits.max_stay then
    add('cut_off', 1)
    cut_off = cut_off + 1
  end
  just_lapsed[#just_lapsed + 1] = cjson.encode(id)
  note(Kind.LAPSED, id)
  free(id, first, ticket_came_back(lease) == 1, false)
end

local function unless_over(id, lease)
  if lease and lease_end(lease) <= state.now then
    lapse(id, lease)
    return nil
  end
  return lease
end

local function live_lease(id) return unless_over(id, score(LEASES, id)) end

local function finish(id, reason)
  drop_place(id)
  redis_call('ZREM', LAPSED, id)
  redis_call('ZADD', ENDED, format('%d', next_stamp()), reason .. id)
end

local function end_stay(id)
  note(Kind.EXPIRED, id, 0, 0, 0, 'stay')
  finish(id, EXPIRED)
end

local function why_ended(id)
  local reasons = {EXPIRED, COMPLETED, LEFT, REMOVED}
  for i, stamp in ipairs(redis_call('ZMSCORE', ENDED, '0' .. id, '1' .. id, '2' .. id, '5' .. id)) do
    if stamp then
      -- A stored leaving that has this second member is a removal.
      local reason = reasons[i] == LEFT and score(ENDED, '0-' .. id) and REMOVED or reasons[i]
      return gone(reason, max(0, state.time - floor(stamp / 1000)))
    end
  end
end

-- The line

local function admitting(regaining)
  local rebuilding = state.now < state.quiet_until and limits.capacity < UNLIMITED
  return (regaining or state.time >= limits.opens_at) and not rebuilding
end

local function openings(regaining)
  if not admitting(regaining) then return 0 end
  local slots = limits.capacity - state.active
  if slots > 0 and limits.supply < FOREVER then
    local spare = spare_units(regaining)
    slots = min(slots, spare, max(1, floor((spare - LAST_FEW) / 2)))
  end
  return limits.refill > 0 and min(slots, floor((limits.bucket - state.spent) / TOKEN)) or slots
end

local function ticket_ttl(position, order)
  local climbed = min(max(0, position - NEXT_FEW), limits.ramp)
  local ttl = limits.poll_shortest + floor((limits.poll_longest - limits.poll_shortest) * climbed / limits.ramp)
  local stretched = min(LONGEST_TTL, floor(max(0, position - NEXT_FEW) * limits.stretch / 1000))
  ttl = limits.flat_ttl > 0 and limits.flat_ttl or max(ttl, stretched)
  return max(limits.poll_shortest, floor(ttl * (1000 - math.fmod(order, 97) * 37 % 97) / 100000) * 100)
end

local function has_place(id)
  local place = score(PLACES, id)
  if not place then return asleep > 0 and state.due_at <= (score(ASLEEP, id) or -1) end
  local away_at = place_away_at(place)
  local last_poll = away_at - OVERDUE - place_ttl(place)
  if state.due_at < away_at or state.due_at <= last_poll + limits.retention then return true end
  note(Kind.EXPIRED, id, 0, 0, 0, 'place')
  drop_place(id)
  return false
end

local function make_way(newcomers)
  local excess = state.places + asleep - limits.max_waiting
  if excess + newcomers <= 0 then return end
  local proven_due = min(state.places - state.present, excess - unproven)
  local overdue = count(UNPROVEN, unproven_score(state.due_at, true))
  for _, part in ipairs({{PLACES, proven_due}, {UNPROVEN, overdue}}) do
    for _, id in ipairs(range(part[1], 0, min(part[2], newcomers, excess + newcomers))) do
      note(Kind.EXPIRED, id, 0, 0, 0, 'displaced')
      drop_place(id)
    end
  end
end

local function make_room()
  if state.present < openings() then return true end
  if state.present >= limits.max_waiting then return false end
  make_way(1)
  return unproven < limits.max_waiting
end

local function free_for() return state.unfilled > 0 and state.now - state.free_since or 0 end

-- The score of a place for one who was just told this TTL, and when they turn away.
local function new_place(ttl)
  local away_at = state.now + ttl + OVERDUE
  return format('%d', place_score(away_at, min(ttl, limits.poll_longest))), away_at
end

local function unspent_wait(id) return max(0, place_away_at(score(PLACES, id) or 0) - state.now) end

local function take_turn(id, intent, order, rank, first, placed, why, doubtful)
  if first then
    first = first - unspent_wait(id)
    rank = FRONT + first
  end
  local was_present = placed and redis_call('ZRANK', PRESENT, id)
  local ahead = was_present or count(PRESENT, rank)
  if intent == LOOK then return wait(order, ahead + 1, ticket_ttl(ahead + 1, order)) end
  if placed and intent ~= JOIN then prove(id) end
  if placed and not was_present then
    local slept = wake(id)
    if not slept then add('gave_up', -1) end
    note(Kind.BACK, id, rank, ahead + 1, order, slept and 'asleep')
  elseif not placed then
    local joins = intent == JOIN or intent == CLAIM and rank == order
    note(first and Kind.RETURNED or joins and Kind.JOINED or Kind.RESTORED, id, rank, ahead + 1, order, why)
  end

  local slots = openings(first and id)
  if ahead < slots then
    note(first and Kind.REGAINED or Kind.ADMITTED, id, rank, ahead + 1, slots)
    if limits.refill > 0 then add('spent', TOKEN) end
    state.unfilled, state.filled_at = max(0, state.unfilled - 1), state.now
    if not first then
      add('admitted', 1)
      add('wait_time', max(0, state.time - floor(order / 1000)))
    end
    return seat(id, order, first or state.now, intent == JOIN and 0 or 1)
  end

  local hurried = intent == JOIN and free_for() >= limits.poll_shortest and ahead < slots + unproven
  local ttl = ticket_ttl(hurried and 1 or ahead + 1, order)
  local place, away_at = new_place(ttl)
  add('places', redis_call('ZADD', PLACES, place, id))
  if intent == JOIN and not placed then
    unproven = unproven + redis_call('ZADD', UNPROVEN, format('%d', unproven_score(away_at, doubtful)), id)
  end
  if not was_present then add('present', redis_call('ZADD', PRESENT, format('%d', rank), id)) end
  if first then redis_call('ZADD', LAPSED, format('%d', first + away_at - state.now), id) end
  return wait(order, ahead + 1, ttl)
end

local function restore_holder(id, order, proof, vouched)
  local first = state.now - max(0, limits.max_stay - (proof - state.time))
  if vouched or state.now < state.lost_at + limits.poll_longest then
    note(Kind.SEATED, id, 0, 0, order)
    return seat(id, order, first, 1)
  end
  drop_place(id)
  redis_call('ZADD', LAPSED, format('%d', first), id)
  return take_turn(id, POLL, order, order, first, false)
end

-- Operations

local function ask(id, intent, order, rank, proof, why, doubtful)
  if order == 0 then order = next_stamp() end
  if order <= state.floor then return gone(RESET) end
  if intent == JOIN or intent == CLAIM then state.stamp = max(state.stamp, order) end
  local placed = has_place(id)
  local lease = not placed and live_lease(id)
  if lease then
    local first = first_admission(id)
    if intent ~= LOOK and intent ~= JOIN then
      lease = renew(id, lease, first, intent == ACT and state.now or 0, 0, 1)
    end
    return pass(order, lease, first, 0)
  end

  local first = score(LAPSED, id)
  if first and first + limits.max_stay <= state.now then
    end_stay(id)
    placed, first = false, nil
  end
  local unknown = not placed and not first
  local ended = unknown and why_ended(id)
  if ended then return ended end
  if unknown and (intent == POLL or intent == ACT) then notice_loss(order) end

  local vouched = intent == VOUCH
  if not first and proof > state.time and (vouched or order < state.lost_to) and intent ~= LOOK then
    return restore_holder(id, order, proof, vouched)
  end
  if unknown and intent == JOIN then
    if not make_room() then return NO_ROOM end
    add('joined', 1)
  elseif unknown and intent == CLAIM and order > state.forgotten then
    add('joined', 1)
  elseif unknown and not vouched and not may_be_lost(order) then
    return gone(EXPIRED)
  end
  return take_turn(id, intent, order, rank ~= 0 and rank or order, first, placed, why, doubtful)
end

-- Which of these newcomers the line knows, by index. Like `register`, it makes one call for them all.
local function knows(newcomers)
  local known, ids = {}, {}
  local function look(key, members)
    for i, found in ipairs(redis_call('ZMSCORE', key, unpack(members))) do known[i] = known[i] or found end
  end
  for i, newcomer in ipairs(newcomers) do ids[i] = newcomer[1] end
  for _, key in ipairs({PLACES, ASLEEP, LEASES, LAPSED}) do look(key, ids) end
  for _, reason in ipairs({'0', '1', '2', '5'}) do
    local endings = {}
    for i, id in ipairs(ids) do endings[i] = reason .. id end
    look(ENDED, endings)
  end
  return known
end

local function register(newcomers)
  local new = {}
  if #newcomers > 0 and not FULL then  -- without memory, each ticket claims its place later
    local known = knows(newcomers)
    for i, newcomer in ipairs(newcomers) do
      if newcomer[2] > state.floor and not known[i] then new[#new + 1] = newcomer end
    end
  end
  make_way(#new)
  local places, present, doubts = {}, {}, {}
  for i, newcomer in ipairs(new) do
    local id, order, rank, position, ttl, why, doubtful = unpack(newcomer)
    local place, away_at = new_place(ttl)
    if rank == 0 then rank = order end
    state.stamp = max(state.stamp, order)
    note(Kind.JOINED, id, rank, position, order, why)
    places[2 * i - 1], places[2 * i] = place, id
    present[2 * i - 1], present[2 * i] = format('%d', rank), id
    doubts[2 * i - 1], doubts[2 * i] = format('%d', unproven_score(away_at, doubtful)), id
  end
  if #new > 0 then
    add('places', redis_call('ZADD', PLACES, unpack(places)))
    add('present', redis_call('ZADD', PRESENT, unpack(present)))
    unproven = unproven + redis_call('ZADD', UNPROVEN, unpack(doubts))
    add('joined', #new)
  end
  return format('[5,%d]', #new)
end

local function extend(id, age, hold, reserves)
  local lease = score(LEASES, id)
  local first = lease and first_admission(id)
  if lease and state.now - age < lease_end(lease) then
    lease = renew(id, lease, first, state.now - age, hold, hold == 0 and 1 or 0)
  end
  lease = unless_over(id, lease)
  if reserves then reserve(id, state.now - age + hold, lease) end
  return lease and pass(0, lease, first, 0) or gone(EXPIRED)
end

local function return_from_hold(id)
  local lease = live_lease(id)
  if lease and lease_end(lease) > state.now + limits.idle_longest then
    local finish_by = min(lease_end(lease), state.now + min(AFTER_HOLD, limits.max_stay))
    redis_call('HSET', ADMITTED, id, format('%d', max(first_admission(id), finish_by - limits.max_stay)))
    redis_call('ZADD', LEASES, format('%d', lease_score(state.now + idle_timeout(), 1)), id)
  end
  return extend(id, 0, 0)
end

local function end_visit(id, reason, units)
  local sold = units > 0 and limits.supply < FOREVER and sell(id, units)
  if units ~= NO_SALE then redis_call('ZREM', RESERVED, id) end
  local lease = live_lease(id)
  if lease then
    free(id, first_admission(id), reason == COMPLETED or reason == LEFT and ticket_came_back(lease) == 1, true)
  elseif not score(LAPSED, id) then
    if sold then
      note(Kind.SOLD, id, 0, 0, units)
      if has_place(id) then note(Kind.COMPLETED, id) end
      redis_call('ZREM', ENDED, EXPIRED .. id)
      finish(id, COMPLETED)
    end
    if not has_place(id) then return why_ended(id) or gone(EXPIRED) end
    if reason == COMPLETED then return wait(0, 0, 0) end
    if score(PRESENT, id) then add('gave_up', 1) end
  end
  if reason == COMPLETED then
    add('completed', 1)
    local journey = state.now - score(LAPSED, id) + unspent_wait(id)
    add('journey_time', journey)
    journeys[#journeys + 1] = format('%d', journey)
  end
  local bought = sold or units > 0 and limits.supply == FOREVER
  note(ENDINGS[reason] or Kind.EXPIRED, id, 0, 0, bought and units)
  finish(id, reason)
  return gone(reason)
end

local function peek(id, rank, skip)
  local ahead, before = redis_call('ZRANK', PRESENT, id), count(PRESENT, rank)
  local where = ahead and Where.PRESENT or live_lease(id) and Where.HOLDING or score(LAPSED, id) and Where.LAPSED
    or has_place(id) and Where.AWAY or Where.NOWHERE
  local behind = skip > 0 and range(PRESENT, before + skip - 1, before + skip, 'WITHSCORES')[2]
  return format('[4,%d,%d,%d]', where, ahead or before, behind or 0)
end

local function move(id, to, order, rank, why)
  local lease = live_lease(id)
  local first = score(LAPSED, id)
  if lease then
    redis_call('ZREM', LEASES, id)
    redis_call('ZADD', LEASES, format('%d', lease), to)
    redis_call('HSET', ADMITTED, to, format('%d', first_admission(id)))
    redis_call('HDEL', ADMITTED, id)
    pass_keeps_unit(id, false)
  elseif first then
    redis_call('ZADD', LAPSED, format('%d', first - unspent_wait(id)), to)
  elseif not has_place(id) then
    return ask(to, POLL, order, rank, 0)
  end
  note(Kind.HANDED_ON, id, 0, 0, 0, to)
  note(Kind.TOOK_OVER, to, 0, 0, lease and 1, id)
  finish(id, LEFT)
  return ask(to, VOUCH, order, rank, 0, why)
end

local function rerank(id, rank)
  if score(PRESENT, id) then
    redis_call('ZADD', PRESENT, format('%d', rank), id)
    note(Kind.MOVED, id, rank)
  end
  return peek(id, rank, 0)
end

local function configure(document, revision, reset, changes)
  redis_call('HSET', META, 'document', document)
  state.revision = revision
  for _, change in ipairs(changes) do note(Kind.CHANGED, '', 0, 0, 0, change) end
  if reset then
    note(Kind.RESET)
    redis_call('UNLINK', PLACES, PRESENT, LEASES, ADMITTED, LAPSED, ENDED, ASLEEP, UNPROVEN, RESERVED)
    asleep, unproven = 0, 0
    for _, name in ipairs({
      'places', 'present', 'active', 'spent', 'completion', 'judged', 'quiet_until', unpack(TOTALS),
    }) do state[name] = 0 end
    state.floor = next_stamp()
  end
  return gone(RESET)
end

-- Time passing

local function measure(elapsed)
  state.spent = max(0, state.spent - elapsed * limits.refill)
  elapsed = min(elapsed, max(limits.idle_longest, limits.poll_longest))
  local wanted = admitting() and min(limits.capacity, state.active + state.present) or 0
  add('slot_time', elapsed * max(state.active, wanted))
  add('line_time', elapsed * state.present)
end

local function bounded(due, bound)
  if due > bound then more = 1 end
  return max(0, min(due, bound))
end

local function sweep_passes()
  local bound = floor(SWEEP / 4)
  local leases = range(LEASES, 0, bounded(count(LEASES, lease_score(state.now, 1)), bound), 'WITHSCORES')
  for i = 1, #leases, 2 do lapse(leases[i], tonumber(leases[i + 1])) end
  local over = count(LAPSED, state.now - limits.max_stay)
  for _, id in ipairs(range(LAPSED, 0, bounded(over, bound))) do end_stay(id) end
  local over_now = redis_call('ZCOUNT', RESERVED, '(0', format('%d', state.now))
  if over_now > 0 then
    local seated = count(RESERVED, 0)
    redis_call('ZREMRANGEBYRANK', RESERVED, seated, seated + bounded(over_now, bound) - 1)
  end
  local old = max(count(ENDED, state.time * 1000 - ENDED_FOR), redis_call('ZCARD', ENDED) - ENDED_MOST)
  old = bounded(old, SWEEP)
  if old > 0 then
    state.forgotten = tonumber(range(ENDED, old - 1, old, 'WITHSCORES')[2])
    drop_first(ENDED, old)
  end
end

local function away_before(time) return count(PLACES, place_score(time, 0) - 1) end
local function count_overdue() return away_before(state.due_at + 1) end

local function note_all_away(start, stop, few, ranks)
  if stop - start <= LISTED * SWEEP then
    for _, id in ipairs(range(PLACES, start, stop)) do note(Kind.AWAY, id) end
  else
    note(Kind.ALL_AWAY, '', 0, 0, stop - start)
    for i, id in ipairs(few) do note(Kind.STAYED, id, ranks[i]) end
  end
end

local function sweep_places()
  local total, overdue, before = state.places, count_overdue(), state.present
  local away = total - before
  if overdue - away > SWEEP and SWEEP >= total - overdue then
    local few = range(PLACES, overdue, total)
    local ranks = #few > 0 and redis_call('ZMSCORE', PRESENT, unpack(few))
    if trail.on then note_all_away(away, overdue, few, ranks) end
    redis_call('UNLINK', PRESENT)
    for i, id in ipairs(few) do redis_call('ZADD', PRESENT, ranks[i], id) end
    state.present = #few
  else
    local late = range(PLACES, away, away + bounded(overdue - away, SWEEP))
    if #late > 0 then add('present', -redis_call('ZREM', PRESENT, unpack(late))) end
    for _, id in ipairs(late) do note(Kind.AWAY, id) end
  end
  add('gave_up', before - state.present)

  local expiry = state.due_at - limits.retention + OVERDUE + 1000
  add('places', -expire_first(PLACES, bounded(min(away_before(expiry), total - state.present), SWEEP), 'place'))
  local gone = unproven > 0 and count(UNPROVEN, unproven_score(min(expiry - 1, state.due_at), true)) or 0
  unproven = unproven - drop_first(UNPROVEN, bounded(gone, SWEEP))
end

local function pass_over(id)
  local away_at = place_away_at(score(PLACES, id))
  note(Kind.ASLEEP, id)
  add('places', -redis_call('ZREM', PLACES, id))
  add('present', -redis_call('ZREM', PRESENT, id))
  local expires = max(away_at, state.now) + kept_asleep()
  asleep = asleep + redis_call('ZADD', ASLEEP, format('%d', expires), id)
end

local function pass_over_sleepers()
  if asleep > 0 then
    asleep = asleep - expire_first(ASLEEP, bounded(count(ASLEEP, state.due_at - 1), SWEEP), 'place')
  end
  if state.now < state.woken_at + 1000 or state.present == 0 or openings() <= 0 then return end
  state.woken_at = state.now
  local near = limits.poll_longest + OVERDUE
  for _, id in ipairs(range(PRESENT, 0, min(openings(), SWEEP))) do
    local away_at = place_away_at(score(PLACES, id))
    if math.abs(away_at - state.now) > near and away_at > state.due_at then pass_over(id) end
  end
end

local function pass_over_unproven()
  local patience, bound = limits.poll_shortest + OVERDUE, floor(SWEEP / 2)
  if free_for() < patience or unproven == 0 then return end
  local stalled = min(free_for(), state.now - state.filled_at) >= 2 * patience
  local front, passed, slots = range(PRESENT, 0, bound), 0, openings()
  for _, id in ipairs(front) do
    if slots <= 0 then return end
    local doubt = score(UNPROVEN, id)
    if doubt and (is_doubtful(doubt) or stalled) then
      pass_over(id)
      passed = passed + 1
    else
      slots = slots - 1
    end
  end
  if passed > 0 and #front == bound then more = 1 end
end

local function watch_free_slots()
  local slots = openings()
  if slots <= 0 or slots > state.present then
    state.unfilled = 0
  elseif state.unfilled == 0 then
    state.free_since, state.unfilled = state.now, slots
  end
end

local function list(items) return '[' .. table.concat(items, ',') .. ']' end

local function news_of_sales()
  local heard, news = memory.epoch == state.epoch and memory.sales or 0, {}
  if heard >= state.last_sale or not serving then return news, heard end
  local dropped = max(0, state.last_sale - SALES_KEPT)
  local start = max(0, heard - dropped)
  local sales = range(SALES, start, start + FEED, 'WITHSCORES')
  for i = 1, #sales, 2 do news[#news + 1] = format('[%s,%d]', cjson.encode(sales[i]), sale_units(sales[i + 1])) end
  if dropped + start + FEED < state.last_sale then more = 1 end
  return news, dropped + start + #news
end

local function reply(results)
  local sales, heard_of = news_of_sales()
  local away = count_overdue()
  local head = redis_call('ZRANGE', PRESENT, '(0', '+inf', 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')[2]
  local snapshot = format(
    '[%d,%d,%d,%d,%d,%d,%d,%d,%d,%d,%d,%d,%d,%d,%d,%d,%d,%d]',
    state.epoch, state.stamp, state.floor, state.revision, state.time, state.now,
    state.active, state.places - away, away + asleep, head or state.stamp + 1,
    idle_timeout(), state.completed > 0 and state.completion or -1, more, state.born_stamp, state.taken,
    state.quiet_until, state.unlisted, heard_of
  )
  local totals, ended = {}, {}
  for i, name in ipairs(TOTALS) do totals[i] = format('%d', state[name]) end
  if memory.stamp > 0 then
    ended = redis_call('ZRANGE', ENDED, format('(%d', memory.stamp), '+inf', 'BYSCORE', 'LIMIT', 0, FEED)
    for i, member in ipairs(ended) do ended[i] = cjson.encode(member) end
  end
  local document = not results and redis_call('HGET', META, 'document') or ''
  save()
  return list({
    snapshot, list(totals), results and list(results) or 'null', cjson.encode(document),
    list(ended), list(just_lapsed), listening and list(trail.entries) or 'null',
    list(journeys), format('%d', cut_off), list(sales),
  })
end

measure(open())
if memory.revision ~= state.revision or (0 < deadline and deadline < state.time) then return reply(nil) end
for _, id in ipairs(engaged) do
  local lease = score(LEASES, id)
  if lease then renew(id, lease, first_admission(id), state.now, 0, 0) end
end
if not more_to_come then sweep_passes() end
sweep_places()
pass_over_sleepers()
pass_over_unproven()

local BY_KIND, results = {ask, extend, end_visit, configure, peek, move, return_from_hold, rerank, register}, {}
for i, operation in ipairs(operations) do results[i] = BY_KIND[operation[1]](unpack(operation[2])) end
watch_free_slots()
return reply(results)
