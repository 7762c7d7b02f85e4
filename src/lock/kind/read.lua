-- Keys: the lock, the share, and for an acquire the key of a waiting writer's intent.
-- Arguments: the owner; then for an acquire the field of a write hold that it may join, and for a
-- release the channel.

function steps.acquire(k, a)
  local key, share, owner = KEYS[k], KEYS[k + 1], ARGV[a]
  local ttl = call('PTTL', key)
  local invited = ttl ~= -2 and (call('HEXISTS', key, owner) == 1 or call('HEXISTS', key, ARGV[a + 1]) == 1)
  if not invited then
    if ttl ~= -2 and call('HGET', key, 'mode') ~= 'read' then return taken(key, ttl) end
    local intent = call('PTTL', KEYS[k + 2])
    if intent ~= -2 then return intent end
  end
  -- The share comes first: if it is denied, no reader is left in the hash without one.
  call('SET', share, '1', 'PX', lease)
  if ttl == -2 then call('HSET', key, 'mode', 'read', owner, '1') else call('HSET', key, owner, '1') end
  extend(key)
end

function steps.verify(k, a)
  if call('HEXISTS', KEYS[k], ARGV[a]) == 0 or call('EXISTS', KEYS[k + 1]) == 0 then return NO end
end

function steps.renew(k, a)
  if call('HEXISTS', KEYS[k], ARGV[a]) == 0 or call('PEXPIRE', KEYS[k + 1], lease) == 0 then return NO end
  extend(KEYS[k])
end

function steps.release(k, a)
  local key = KEYS[k]
  call('DEL', KEYS[k + 1])
  if call('HDEL', key, ARGV[a]) == 0 then return NO end
  if call('HGET', key, 'mode') == 'read' and tidy(key) then announce(ARGV[a + 1], '0') end
end
