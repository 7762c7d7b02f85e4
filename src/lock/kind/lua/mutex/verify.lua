-- For every kind. A reader has its share as a second key.
local function step(k, a)
  if call('HEXISTS', KEYS[k], ARGV[a]) == 0 then return NO end
  if KEYS_EACH == 2 and call('EXISTS', KEYS[k + 1]) == 0 then return NO end
end
