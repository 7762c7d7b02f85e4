-- A reader has its share as a second key.
local function step(k, a)
  local key = KEYS[k]
  if call('HEXISTS', key, ARGV[a]) == 0 then return NO end
  if KEYS_EACH == 2 and call('PEXPIRE', KEYS[k + 1], lease) == 0 then return NO end
  extend(key, call('PTTL', key))
end
