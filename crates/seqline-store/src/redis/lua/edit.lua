-- Edits the hash KEYS[1], which is the group ARGV[1], and keeps that in the set KEYS[2] while it has rows.
-- ARGV go on with each row's key, and `=` and its value, or nothing to remove it.
for index = 2, #ARGV, 2 do
  if ARGV[index + 1] == '' then
    redis.call('HDEL', KEYS[1], ARGV[index])
  else
    redis.call('HSET', KEYS[1], ARGV[index], string.sub(ARGV[index + 1], 2))
  end
end
redis.call(redis.call('EXISTS', KEYS[1]) == 1 and 'SADD' or 'SREM', KEYS[2], ARGV[1])
