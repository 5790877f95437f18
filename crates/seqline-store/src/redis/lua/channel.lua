-- Begins every script about one channel. Lua has no rollback, so each script checks before it writes.
local heads, log, channel = KEYS[1], KEYS[2], ARGV[1]

-- Joining a number to text would round it to 14 digits.
local function entry_id(seq) return string.format('%d-0', seq) end
local function seq_of(entry) return tonumber(string.match(entry[1], '^%d+')) end
local function mark_of(entry) return entry[2][2] end
local function time_of(entry) return entry[2][4] end
local function body_of(entry) return entry[2][6] end

local head, head_mark, floor, floor_mark, head_time, oldest_time = 0, '0', 0, '0', '0', '0'

local function state()
  return string.format('%d %s %d %s %s %s', head, head_mark, floor, floor_mark, head_time, oldest_time)
end

local function save() redis.call('HSET', heads, channel, state()) end

local function clear()
  redis.call('UNLINK', log)
  floor, floor_mark = head, head_mark
end

-- One of the channel's two keys was evicted, deleted or trimmed by hand. Keeps what can still be proved.
local function mend(length)
  local first = redis.call('XRANGE', log, '-', '+', 'COUNT', 1)[1]
  local last = redis.call('XREVRANGE', log, '+', '-', 'COUNT', 1)[1]
  if not last or seq_of(last) < head or seq_of(last) - seq_of(first) + 1 ~= length then
    return clear()
  end
  head, head_mark, head_time, oldest_time = seq_of(last), mark_of(last), time_of(last), time_of(first)
  floor, floor_mark = 0, '0'
  if seq_of(first) > 1 then
    -- The mark before it is gone, so the oldest message has to become the floor.
    floor, floor_mark = seq_of(first), mark_of(first)
    redis.call('XDEL', log, first[1])
  end
end

local saved, length = redis.call('HGET', heads, channel), redis.call('XLEN', log)
if saved then
  head, head_mark, floor, floor_mark, head_time, oldest_time = string.match(saved, '(%d+) (%x+) (%d+) (%x+) (%d+) (%d+)')
  head, floor = tonumber(head), tonumber(floor)
end
if length ~= head - floor then
  mend(length)
  save()
end
