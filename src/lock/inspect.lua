-- Returns the holders of the lock at KEYS[1], each as its field and the milliseconds left to it.
-- ARGV[1] starts the keys of the read shares.
local key = KEYS[1]
local ttl = redis.call('PTTL', key)
if ttl == -2 then return {} end

-- One field first, so that a huge hash of something else is refused at once.
local sample = redis.call('HRANDFIELD', key)
if sample ~= 'mode' and not sample:find('^[%x-]+:%-?%d+') then return {{sample, ttl}} end

local fields = redis.call('HKEYS', key)
local shared = redis.call('HEXISTS', key, 'mode') == 1
local holders = {}
for _, field in ipairs(fields) do
  local left = ttl
  -- Only a lockdog reader's share can be trusted: see kind/lua/rwlock/shares.lua.
  if shared and field:sub(15, 15) == '8' and field:find(':%d+$') then
    local share = redis.pcall('PTTL', ARGV[1] .. ':' .. field .. ':rwlock_timeout:1')
    if type(share) == 'number' then left = share end
  end
  if field ~= 'mode' and left ~= -2 then holders[#holders + 1] = {field, left} end
end
return holders
