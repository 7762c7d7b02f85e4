-- Redisson's read-write lock is a hash of `mode` and one field for each holder. A reader's lease is
-- the TTL of its share, a key of its own. The hash lives as long as the longest lease.
local function step(k, a)
  local key, share, intent, owner, host = KEYS[k], KEYS[k + 1], KEYS[k + 2], ARGV[a], ARGV[a + 1]
  local ttl = call('PTTL', key)
  local invited = ttl ~= -2 and (call('HEXISTS', key, owner) == 1 or call('HEXISTS', key, host) == 1)
  if not invited then
    if ttl ~= -2 and call('HGET', key, 'mode') ~= 'read' then return taken(key, ttl) end
    local writer_waits = call('PTTL', intent)
    if writer_waits ~= -2 then return writer_waits end
  end
  -- The share comes first: if it is denied, no reader is left in the hash without one.
  call('SET', share, '1', 'PX', lease)
  if ttl == -2 then call('HSET', key, 'mode', 'read', owner, '1') else call('HSET', key, owner, '1') end
  extend(key, ttl)
end
