-- As edit.lua, for the one row ARGV[2], and only if that is ARGV[3]. Answers the value that the row then has.
local found = redis.call('HGET', KEYS[1], ARGV[2])
if (found and '=' .. found or '') == ARGV[3] then found = ARGV[4] ~= '' and string.sub(ARGV[4], 2) end
-- A row that stays is written too: WAIT covers only this connection's writes, and it may have come over another.
if found then redis.call('HSET', KEYS[1], ARGV[2], found) else redis.call('HDEL', KEYS[1], ARGV[2]) end
redis.call(redis.call('EXISTS', KEYS[1]) == 1 and 'SADD' or 'SREM', KEYS[2], ARGV[1])
return found
