-- `presence` is how long the caller's intent holds back new readers, or 0 if it will not wait.
local function step(k, a)
  local key, intent, field = KEYS[k], KEYS[k + 1], ARGV[a]
  local ttl = call('PTTL', key)
  if ttl ~= -2 and call('HEXISTS', key, field) == 0 then
    -- After a writer, readers compete on equal terms, and so get a turn.
    if presence ~= '0' and call('HGET', key, 'mode') == 'read' then call('SET', intent, field, 'PX', presence) end
    return taken(key, ttl)
  end
  call('HSET', key, 'mode', 'write', field, '1')
  extend(key, ttl)
  call('DEL', intent)
end
