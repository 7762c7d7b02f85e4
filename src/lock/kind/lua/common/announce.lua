-- Gives a release's result: a yes with the number of listeners, or with -1 if publishing is denied.
-- That must not fail a release that has already deleted the key.
local function announce(channel, message)
  local listeners = redis.pcall(publish, channel, message)
  if listeners ~= 0 then return {tonumber(listeners) or -1} end
end
