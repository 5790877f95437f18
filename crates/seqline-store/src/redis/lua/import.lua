-- Adds to the stream KEYS[2] the entries in ARGV from the third on, each as its seq, mark, time and body.
-- Gives the channel ARGV[1] the state ARGV[2] in the hash KEYS[1].
for index = 3, #ARGV, 4 do
  redis.call('XADD', KEYS[2], ARGV[index] .. '-0', 'mark', ARGV[index + 1], 'time', ARGV[index + 2], 'body', ARGV[index + 3])
end
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
