-- What a release does about the readers that are left.

-- More readers than this are sampled, so that a release takes constant time.
local SAMPLE = 64

-- How long a lockdog reader has left, or nothing if its share has expired.
local function share_left(key, reader)
  local share = (key:find('{', 1, true) and key or '{' .. key .. '}') .. ':' .. reader .. ':rwlock_timeout:1'
  local ttl = call('PTTL', share)
  if ttl >= 0 then return ttl + 1 end
  -- While the slot migrates, the share may be on the other node. Naming two keys then fails.
  call('EXISTS', key, share)
end

-- Drops dead readers, and cuts the hash's TTL to the longest share that is left.
local function fit_to_shares(key)
  repeat
    local fields, longest, foreign = call('HRANDFIELD', key, SAMPLE), 0, false
    local whole = #fields < SAMPLE
    for _, field in ipairs(fields) do
      -- Only a lockdog client has a UUID of version 8. Redisson 3.52 renews the hash of each read
      -- lock but the share of only one, so a Java reader's share says nothing of its life.
      if field:sub(15, 15) == '8' then
        local left = share_left(key, field)
        if not left then call('HDEL', key, field) elseif not whole then return end
        longest = math.max(longest, left or 0)
      elseif field ~= 'mode' then
        foreign = true
      end
    end
    if foreign then return end
    if longest > 0 then return call('PEXPIRE', key, longest) end
  until whole
end

-- For a hash in read mode that has just lost a holder. Returns whether the lock is now free.
local function tidy(key)
  -- If the shares cannot be read, they stay, and the hash expires a little later.
  if call('HLEN', key) > 1 then
    pcall(fit_to_shares, key)
    if call('HLEN', key) > 1 then return false end
  end
  return call('DEL', key)
end
