local function step(k, a)
  local key = KEYS[k]
  call('DEL', KEYS[k + 1])
  if call('HDEL', key, ARGV[a]) == 0 then return NO end
  if call('HGET', key, 'mode') == 'read' and tidy(key) then return announce(ARGV[a + 1], '0') end
end
