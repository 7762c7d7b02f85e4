-- Redisson's RLock: a hash of one field, the owner. Its count stays 1, as re-entry is local.
-- Keys: the lock, and for a fenced acquire its counter. Arguments: the owner, and for a release
-- the channel.

-- Most batches find every name free, and then one look serves them all.
local fenced = #KEYS > count
local granted = verb == 'acquire' and count > 1 and not fenced
  and call('EXISTS', unpack(KEYS)) == 0 and {}

function steps.acquire(k, a)
  local key, owner = KEYS[k], ARGV[a]
  if granted and not granted[key] then
    granted[key] = true
  else
    -- A repeated request finds its own field. It writes again, so that WAIT covers it.
    local ttl = call('PTTL', key)
    if ttl ~= -2 and call('HEXISTS', key, owner) == 0 then return taken(key, ttl) end
  end
  local token = fenced and {call('INCR', KEYS[k + 1])} or nil
  grant(key, owner)
  return token
end

function steps.verify(k, a)
  if call('HEXISTS', KEYS[k], ARGV[a]) == 0 then return NO end
end

function steps.renew(k, a)
  if call('HEXISTS', KEYS[k], ARGV[a]) == 0 then return NO end
  call('PEXPIRE', KEYS[k], lease)
end

function steps.release(k, a)
  if call('HDEL', KEYS[k], ARGV[a]) == 0 then return NO end
  return announce(ARGV[a + 1], '0')
end

-- Ends a hold, but keeps the lock for `option` more milliseconds. The field's new name tells the
-- agent that such a lock is meant to expire.
function steps.park(k, a)
  local key, owner = KEYS[k], ARGV[a]
  if call('HEXISTS', key, owner) == 0 then return NO end
  -- A third field is a read share, whose lease must not be cut.
  local shared = call('HLEN', key) > 2
  call('PEXPIRE', key, shared and math.max(option, call('PTTL', key)) or option)
  call('HSET', key, owner .. ':done', '1')
  call('HDEL', key, owner)
end
