-- What read and write holds share. Redisson's read-write lock is a hash of `mode` and one field
-- for each holder. A reader's lease is the TTL of its share, a key of its own. The hash lives as
-- long as the longest lease.

-- More readers than this are sampled, so that a release takes constant time.
local SAMPLE = 64

-- Never cuts another holder's lease. It always writes, so that WAIT covers it.
local function extend(key)
  local ttl = call('PTTL', key)
  call('PEXPIRE', key, ttl > tonumber(lease) and ttl or lease)
end

local function longest_share(key, reader, holds)
  local start = (key:find('{', 1, true) and key or '{' .. key .. '}') .. ':' .. reader .. ':rwlock_timeout:'
  local longest = 0
  for hold = holds, 1, -1 do
    local ttl = call('PTTL', start .. hold)
    -- While the slot migrates, the share may be on the other node. Naming two keys then fails.
    if ttl == -2 then call('EXISTS', key, start .. hold) end
    longest = math.max(longest, ttl + 1)
  end
  return longest
end

local function fit_to_shares(key)
  repeat
    local fields, longest = call('HRANDFIELD', key, SAMPLE, 'WITHVALUES'), 0
    local whole = #fields < 2 * SAMPLE
    for i = 1, #fields, 2 do
      if fields[i] ~= 'mode' then
        local ttl = longest_share(key, fields[i], tonumber(fields[i + 1]))
        if ttl == 0 then call('HDEL', key, fields[i]) elseif not whole then return end
        longest = math.max(longest, ttl)
      end
    end
    if longest > 0 then return call('PEXPIRE', key, longest) end
  until whole
end

-- For a hash in read mode that has just lost a holder. Returns whether the lock is now free.
local function tidy(key)
  -- If the shares cannot be read, they stay, and the hash expires a little later.
  if call('HLEN', key) > 1 then pcall(fit_to_shares, key) end
  return call('HLEN', key) == 1 and call('DEL', key) == 1
end
