-- Redisson's RLock: a hash of one field, the owner. Its count stays 1, as re-entry is local.
-- A fenced lock has its counter as a second key.

-- Most batches find every name free, and then one look serves them all.
local granted = #KEYS > 1 and KEYS_EACH == 1 and call('EXISTS', unpack(KEYS)) == 0 and {}

local function step(k, a)
  local key, owner = KEYS[k], ARGV[a]
  if granted and not granted[key] then
    granted[key] = true
  else
    -- A repeated request finds its own field. It writes again, so that WAIT covers it.
    local ttl = call('PTTL', key)
    if ttl ~= -2 and call('HEXISTS', key, owner) == 0 then return taken(key, ttl) end
  end
  local token = KEYS_EACH == 2 and {call('INCR', KEYS[k + 1])}
  call('HSET', key, owner, '1')
  call('PEXPIRE', key, lease)
  return token
end
