-- Never cuts the `ttl` that another holder needs. It always writes, so that WAIT covers it.
local function extend(key, ttl)
  call('PEXPIRE', key, ttl > tonumber(lease) and ttl or lease)
end
