-- Also how a waiter gives up.
local function step(k, a)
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
