-- The server's time in microseconds is the fencing token of every grant in this call.
local time = call('TIME')
now = time[1] * 1000000 + time[2]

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
