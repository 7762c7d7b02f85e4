-- Also how a waiter gives up.
local function step(k, a)
  choose(k, a)
  local held = call('HDEL', key, ARGV[a]) == 1
  local result
  if call('EXISTS', queue) == 1 then
    if not held then leave(ARGV[a]) end
    local head = drop_lapsed()
    set_expiry()
    if head and call('EXISTS', key) == 0 then result = announce(channel .. ':' .. head, '0') end
  end
  if held then return result end
  return NO
end
