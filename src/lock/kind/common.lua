-- The start of every lock script. A kind's file follows and fills `steps`; batch.lua ends it.
--
-- One call does one verb to many locks. ARGV holds the verb, the publishing command, the lease,
-- an option of the verb and the number of locks, and then each lock's own arguments.
local call = redis.call
local verb, lease, option = ARGV[1], ARGV[3], ARGV[4]
local count = tonumber(ARGV[5])

-- A step takes the index of its lock's first key and first argument. It returns nothing for yes,
-- {number} for yes with a number of its own, and a number for no: the milliseconds to wait, or -1.
local steps = {}
local NO = -1

-- The server's time in microseconds, which is the fencing token of every grant in this call.
local now = 0
if verb == 'acquire' then
  local time = call('TIME')
  now = time[1] * 1000000 + time[2]
end

-- Gives a release's result: a yes with the number of listeners.
-- A denied channel must not fail a release that has already deleted the key.
local muted = 0
local function announce(channel, message)
  local listeners = redis.pcall(ARGV[2], channel, message)
  if listeners == 0 then return end
  if type(listeners) == 'number' then return {listeners} end
  muted = 1
end

-- The answer for a hash that is someone else's. Nobody should wait for a hash of plain data.
local function taken(key, ttl)
  if ttl == -1 then
    local field = call('HRANDFIELD', key)
    if field ~= 'mode' and not field:find('^[%x-]+:%-?%d+') then
      error({err = 'WRONGTYPE the key holds a hash that is not a lock'})
    end
  end
  return ttl
end

local function grant(key, owner)
  call('HSET', key, owner, '1')
  call('PEXPIRE', key, lease)
end
