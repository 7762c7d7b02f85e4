-- The end of every lock script. Each lock gets its own result, so one bad key fails no other.
-- The reply is the time, whether publishing was denied, and a pair of position and result for
-- each lock whose result is not a plain yes.
local step = steps[verb]
local keys_each, arguments_each = #KEYS / count, (#ARGV - 5) / count
local reply = {now, 0}
for i = 0, count - 1 do
  local ok, result = pcall(step, i * keys_each + 1, i * arguments_each + 6)
  if result then
    if not ok and type(result) == 'table' then result = result.err end
    reply[#reply + 1] = i
    reply[#reply + 1] = result
  end
end
reply[2] = muted
return reply
