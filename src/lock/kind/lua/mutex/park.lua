-- Ends an exclusive hold of any kind, but keeps the lock for `linger` more milliseconds. The
-- field's new name tells the agent that such a lock is meant to expire.
local function step(k, a)
  local key, owner = KEYS[k], ARGV[a]
  if call('HEXISTS', key, owner) == 0 then return NO end
  -- A third field is a read share, whose lease must not be cut.
  local shared = call('HLEN', key) > 2
  call('PEXPIRE', key, shared and math.max(linger, call('PTTL', key)) or linger)
  call('HSET', key, owner .. ':done', '1')
  call('HDEL', key, owner)
end
