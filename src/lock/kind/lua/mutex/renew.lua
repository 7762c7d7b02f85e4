local function step(k, a)
  if call('HEXISTS', KEYS[k], ARGV[a]) == 0 then return NO end
  call('PEXPIRE', KEYS[k], lease)
end
