-- Removes the holders in ARGV from the lock at KEYS[1], and returns those that it removed.
local key = KEYS[1]
local kind = redis.call('TYPE', key).ok
local removed = {}
for _, holder in ipairs(ARGV) do
  local count = 0
  if kind == 'hash' then
    count = redis.call('HDEL', key, holder, holder .. ':write', holder .. ':done', holder .. ':write:done')
  elseif kind == 'zset' then
    count = redis.call('ZREM', key, holder)
  elseif kind == 'string' and redis.call('GET', key) == holder then
    count = redis.call('DEL', key)
  end
  if count > 0 then removed[#removed + 1] = holder end
end

if kind == 'hash' and #removed > 0 and redis.call('HEXISTS', key, 'mode') == 1 then
  local left = redis.call('HKEYS', key)
  local writing = false
  for _, field in ipairs(left) do writing = writing or field:find(':write') ~= nil end
  if #left == 1 then
    redis.call('DEL', key)
  elseif not writing then
    redis.call('HSET', key, 'mode', 'read')
  end
end
return removed
