-- Removes holds from the lock at KEYS[1], and returns those that it removed.
-- ARGV[1] says which: 'all' owners of a Redisson hash, or the 'listed' ones that follow.
-- A listed holder is a string's value, a sorted set's member, or a hash's field.
local key = KEYS[1]
local kind = redis.call('TYPE', key).ok
local holders = {}
for i = 2, #ARGV do holders[i - 1] = ARGV[i] end

if kind == 'none' then return {} end

if ARGV[1] == 'all' then
  local foreign = redis.error_reply('WRONGTYPE the key holds a ' .. kind .. ' that is not a lock')
  if kind ~= 'hash' then return foreign end
  -- A sample first, so that a huge hash of something else is refused at once.
  local function is_lock(fields, step)
    for i = 1, #fields, step do
      if fields[i] ~= 'mode' and not fields[i]:find('^%x+%-%x+%-%x+%-%x+%-%x+:%-?%d+') then
        return false
      end
    end
    return true
  end
  if not is_lock(redis.call('HSCAN', key, 0)[2], 2) then return foreign end
  local fields = redis.call('HKEYS', key)
  if not is_lock(fields, 1) then return foreign end
  for _, field in ipairs(fields) do
    if field ~= 'mode' then holders[#holders + 1] = field end
  end
  if #holders == 0 then return foreign end
end

local removed = {}
for _, holder in ipairs(holders) do
  local count = 0
  if kind == 'hash' then
    count = redis.call('HDEL', key, holder, holder .. ':write')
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
  for _, field in ipairs(left) do writing = writing or field:sub(-6) == ':write' end
  if #left == 1 then
    redis.call('DEL', key)
  elseif not writing then
    redis.call('HSET', key, 'mode', 'read')
  end
end
return removed
