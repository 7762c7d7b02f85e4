-- The end of every lock script: it runs `step` for each lock, so that one bad key fails no other.
--
-- A step takes the index of its lock's first key and first argument. It returns nothing for yes,
-- {number} for yes with a number of its own, and a number for no: the milliseconds to wait, or NO.
-- The reply is `now` if all is a plain yes. Otherwise a pair of position and result follows for each
-- lock where it is not.
local reply
for i = 0, #KEYS / KEYS_EACH - 1 do
  local ok, result = pcall(step, i * KEYS_EACH + 1, i * ARGUMENTS_EACH + FIRST_ARGUMENT)
  if result then
    if not ok and type(result) == 'table' then result = result.err end
    reply = reply or {now}
    reply[#reply + 1] = i
    reply[#reply + 1] = result
  end
end
return reply or now
