-- Redisson's fair lock: a mutex, a queue of owners, and their deadlines in a sorted set.
-- Keys: the lock, the queue, the deadlines, and lockdog's own set of live waiters.
-- Arguments: the owner, and the start of the waiters' channels.
-- `option` is how long the caller counts as alive, or 0 if it will not wait.
--
-- Redisson adds a wait time to the deadline of each waiter that joins, and takes it off those
-- behind one that leaves. To Redisson, a run of lockdog waiters is one waiter with the default
-- wait time. A queue of lockdog waiters alone therefore needs no pass over all deadlines.
local WAIT_TIME = 300000
local key, queue, deadlines, alive, channel
local now_ms

local function choose(k, a)
  key, queue, deadlines, alive, channel = KEYS[k], KEYS[k + 1], KEYS[k + 2], KEYS[k + 3], ARGV[a + 1]
end

local function clock()
  if not now_ms then
    local time = call('TIME')
    now_ms = time[1] * 1000 + math.floor(time[2] / 1000)
  end
  return now_ms
end

local function is_redisson(waiter)
  return not call('ZSCORE', alive, waiter)
end

local function leave(waiter)
  local place = call('LPOS', queue, waiter)
  call('ZREM', alive, waiter)
  if not place then return end
  call('ZREM', deadlines, waiter)
  call('LREM', queue, 1, waiter)
  local behind = call('LINDEX', queue, place)
  if behind and is_redisson(behind) and (place == 0 or is_redisson(call('LINDEX', queue, place - 1))) then
    for _, other in ipairs(call('LRANGE', queue, place, -1)) do
      call('ZINCRBY', deadlines, -WAIT_TIME, other)
    end
  end
end

-- Drops dead lockdog waiters wherever they stand, and overdue heads. Returns the new head.
local function drop_lapsed()
  for _, waiter in ipairs(call('ZRANGEBYSCORE', alive, '-inf', clock(), 'LIMIT', 0, 1000)) do
    leave(waiter)
  end
  while true do
    local head = call('LINDEX', queue, 0)
    if not head or not is_redisson(head) then return head end
    if tonumber(call('ZSCORE', deadlines, head) or 0) > clock() then return head end
    call('LPOP', queue)
    call('ZREM', deadlines, head)
  end
end

local function stay_or_join(owner, ttl)
  local alive_until = clock() + option
  local before = call('ZSCORE', alive, owner)
  if before and call('ZSCORE', deadlines, owner) then
    -- The deadline keeps its distance, so Redisson never finds a live waiter overdue.
    call('ZINCRBY', deadlines, alive_until - before, owner)
  else
    local last = call('LINDEX', queue, -1)
    local deadline = alive_until + math.max(ttl, 0) + WAIT_TIME
    if last then
      local ahead = tonumber(call('ZSCORE', deadlines, last) or 0)
      deadline = math.max(deadline, is_redisson(last) and ahead + WAIT_TIME or ahead)
    end
    call('RPUSH', queue, owner)
    call('ZADD', deadlines, deadline, owner)
  end
  call('ZADD', alive, alive_until, owner)
end

-- The keys go with the last live lockdog waiter, unless a Redisson waiter needs them.
local function set_expiry()
  local last = call('ZRANGE', alive, -1, -1, 'WITHSCORES')[2]
  if last then call('PEXPIREAT', alive, last) end
  local ours = last and call('ZCARD', alive) >= call('LLEN', queue)
  for _, helper in ipairs({queue, deadlines}) do
    if ours then call('PEXPIREAT', helper, last) else call('PERSIST', helper) end
  end
end

function steps.acquire(k, a)
  choose(k, a)
  local owner = ARGV[a]
  local ttl = call('PTTL', key)
  if ttl ~= -2 then
    if call('HEXISTS', key, owner) == 1 then return grant(key, owner) end
    taken(key, ttl)
  end
  local first = call('LINDEX', queue, 0)
  local head = first and drop_lapsed()
  if ttl == -2 and (not head or head == owner) then
    grant(key, owner)
    if head then
      leave(owner)
      set_expiry()
    end
    return
  end
  if ttl == -2 and head ~= first then announce(channel .. ':' .. head, '0') end
  if option ~= '0' then
    stay_or_join(owner, ttl)
    set_expiry()
  end
  return math.max(ttl, NO)
end

-- Also how a waiter gives up.
function steps.release(k, a)
  choose(k, a)
  local held = call('HDEL', key, ARGV[a]) == 1
  if call('EXISTS', queue) == 1 then
    if not held then leave(ARGV[a]) end
    local head = drop_lapsed()
    set_expiry()
    if head and call('EXISTS', key) == 0 then announce(channel .. ':' .. head, '0') end
  end
  if not held then return NO end
end
