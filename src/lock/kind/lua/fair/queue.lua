-- Redisson's fair lock: a mutex, a queue of owners, and their deadlines in a sorted set.
-- Keys: the lock, the queue, the deadlines, and lockdog's own set of live waiters.
-- Arguments: the owner, and the start of the waiters' channels.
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

-- Only a lockdog client has a UUID of version 8.
local function is_redisson(waiter)
  return waiter:sub(15, 15) ~= '8'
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
    if not head then return end
    if is_redisson(head) then
      if tonumber(call('ZSCORE', deadlines, head) or 0) > clock() then return head end
      call('LPOP', queue)
      call('ZREM', deadlines, head)
    else
      -- The set of live waiters may have expired with it.
      if call('ZSCORE', alive, head) then return head end
      leave(head)
    end
  end
end

-- The keys go with the last live lockdog waiter, unless a Redisson waiter needs them.
local function set_expiry()
  local last = call('ZRANGE', alive, -1, -1, 'WITHSCORES')[2]
  local ours = last and call('ZCARD', alive) >= call('LLEN', queue)
  if last then call('PEXPIREAT', alive, last) end
  for _, helper in ipairs({queue, deadlines}) do
    if ours then call('PEXPIREAT', helper, last) else call('PERSIST', helper) end
  end
end
