local function step(k, a)
  if call('HDEL', KEYS[k], ARGV[a]) == 0 then return NO end
  return announce(ARGV[a + 1], '0')
end
