-- Returns the holders of the lock at KEYS[1], each as its field and the milliseconds left to it.
-- ARGV[1] starts the keys of the read shares.
local key = KEYS[1]
local ttl = redis.call('PTTL', key)
if ttl == -2 then return {} end

-- One field first, so that a huge hash of something else is refused at once.
local sample = redis.call('HRANDFIELD', key)
if sample ~= 'mode' and not sample:find('^[%x-]+:%-?%d+') then return {{sample, ttl}} end

local fields = redis.call('HGETALL', key)
local shared = redis.call('HEXISTS', key, 'mode') == 1
local holders = {}
for i = 1, #fields, 2 do
  local field, left = fields[i], ttl
  if shared and field:find(':%d+$') then
    local share = redis.pcall('PTTL', ARGV[1] .. ':' .. field .. ':rwlock_timeout:' .. fields[i + 1])
    if type(share) == 'number' then left = share end
  end
  if field ~= 'mode' and left ~= -2 then holders[#holders + 1] = {field, left} end
end
return holders
