-- Dedupes, numbers, marks, appends and announces. A second run finds the records of the first.
-- KEYS go on with a record's key for each draft, and ARGV with its digest and body. An empty body is only looked up.
-- Answers a line for each: `+` and its new record, `=` and the record that it had, or `-`.
local topic, now, dedupe_cutoff, record_ms, nonce = ARGV[2], ARGV[3], tonumber(ARGV[4]), ARGV[5], ARGV[6]
local answers, news = {}, { string.format('%d %s', head, head_mark) }

local function add(seq, mark, body)
  local added = redis.pcall('XADD', log, entry_id(seq), 'mark', mark, 'time', now, 'body', body)
  if added.err and string.find(added.err, 'equal or smaller') then
    -- The stream is from another history, and would refuse this number for ever.
    clear()
    return add(seq, mark, body)
  end
  return added
end

for index = 3, #KEYS do
  local key, digest, body = KEYS[index], ARGV[2 * index + 1], ARGV[2 * index + 2]
  local mark = string.sub(redis.sha1hex(head_mark .. nonce), 1, 12)
  local place = string.format('%d %s %s ', head + 1, mark, now)
  local record, found = place .. digest, nil
  if body == '' then
    found = redis.call('GET', key)
  else
    found = redis.call('SET', key, record, 'NX', 'GET', 'PX', record_ms)
  end

  if found and tonumber(string.match(found, '^%d+ %x+ (%d+)')) >= dedupe_cutoff then
    -- WAIT covers only this connection's writes, and the first attempt may have come over another.
    redis.call('SET', key, found, 'KEEPTTL')
    answers[index - 2] = '=' .. found
  elseif body == '' then
    answers[index - 2] = '-'
  else
    if found then redis.call('SET', key, record, 'PX', record_ms) end
    local added = add(head + 1, mark, body)
    if added.err then
      redis.call('DEL', key)
      return added
    end
    if head == floor then oldest_time = now end
    head, head_mark, head_time = head + 1, mark, now
    answers[index - 2] = '+' .. record
    news[#news + 1] = place .. body
  end
end

if #news > 1 then
  save()
  redis.call('SPUBLISH', topic, table.concat(news, '\n'))
end
return table.concat(answers, '\n')
