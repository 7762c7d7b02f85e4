-- Keys: the lock, and for an acquire or a release the key of a waiting writer's intent.
-- Arguments: the owner's write field, and for a release the channel.
-- `option` is how long the caller's intent lasts, or 0 if it will not wait.

function steps.acquire(k, a)
  local key, intent, field = KEYS[k], KEYS[k + 1], ARGV[a]
  local ttl = call('PTTL', key)
  if ttl ~= -2 and call('HEXISTS', key, field) == 0 then
    -- Only readers are held back. After a writer they compete on equal terms, and so get a turn.
    if option ~= '0' and call('HGET', key, 'mode') == 'read' then call('SET', intent, field, 'PX', option) end
    return taken(key, ttl)
  end
  call('HSET', key, 'mode', 'write', field, '1')
  extend(key)
  call('DEL', intent)
end

function steps.renew(k, a)
  if call('HEXISTS', KEYS[k], ARGV[a]) == 0 then return NO end
  extend(KEYS[k])
end

-- Also how a waiter gives up.
function steps.release(k, a)
  local key, intent, field, channel = KEYS[k], KEYS[k + 1], ARGV[a], ARGV[a + 1]
  if call('HDEL', key, field) == 0 then
    if call('GET', intent) == field then
      call('DEL', intent)
      announce(channel, '1')
    end
    return NO
  end
  if not tidy(key) then call('HSET', key, 'mode', 'read') end
  return announce(channel, '1')
end
