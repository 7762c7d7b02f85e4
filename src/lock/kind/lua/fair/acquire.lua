-- `presence` is how long the caller counts as alive, or 0 if it will not wait.
local function stay_or_join(owner, ttl)
  local alive_until = clock() + presence
  if call('ZSCORE', deadlines, owner) then
    -- The deadline keeps its distance, so Redisson never finds a live waiter overdue.
    call('ZINCRBY', deadlines, alive_until - (call('ZSCORE', alive, owner) or clock()), owner)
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

local function grant(owner)
  call('HSET', key, owner, '1')
  call('PEXPIRE', key, lease)
end

local function step(k, a)
  choose(k, a)
  local owner = ARGV[a]
  local ttl = call('PTTL', key)
  if ttl ~= -2 then
    if call('HEXISTS', key, owner) == 1 then return grant(owner) end
    taken(key, ttl)
  end
  local first = call('LINDEX', queue, 0)
  local head = first and drop_lapsed()
  if ttl == -2 and (not head or head == owner) then
    grant(owner)
    if head then
      leave(owner)
      set_expiry()
    end
    return
  end
  if ttl == -2 and head ~= first then announce(channel .. ':' .. head, '0') end
  if presence ~= '0' then
    stay_or_join(owner, ttl)
    set_expiry()
  end
  return math.max(ttl, NO)
end
