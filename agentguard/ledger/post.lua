-- Ledger.post. Returns {forgot, 0, window, used, ...}, or {forgot, entry, window, spent, reserved}.
local lease, check, opening = tonumber(ARGV[1]), ARGV[2] == '1', ARGV[3] == '1'
local reply, writes, short, forgot = {0, 0}, {}, nil, 0

for account = 1, #KEYS / 4 do
  local function number(n) return tonumber(ARGV[account * 8 - 4 + n]) end
  local share, seconds, version = ARGV[account * 8 - 4], number(1), number(2)
  local window, spent, held, limit = number(3), number(4), number(5), number(6)
  local present = present_window(seconds)
  if opening and window ~= present then window, spent = present, 0 end
  window = math.min(window, present)
  local page, holds = page_of(account, window)
  local found = redis.call('HMGET', page, 'window', 'used', share)
  local fresh = tonumber(found[1]) ~= window
  local used = fresh and 0 or tonumber(found[2])
  local known_version, known_amount = pair(not fresh and found[3])
  local more = version >= known_version and spent + held - known_amount or 0
  if check and number(7) == 1 and more > 0 and used + more > limit then
    local reserved = reserved_in(holds, used, lease)
    if not short or used - reserved + more > limit then
      short = {0, account, window, used - reserved, reserved}
    end
  end
  used = math.max(0, used + more)
  reply[#reply + 1], reply[#reply + 2] = window, used
  if version >= known_version and window >= present - 1 then
    if spent > 0 and known_version < version - 1 then forgot = 1 end
    writes[#writes + 1] = function()
      if fresh then redis.call('UNLINK', page, holds) end
      redis.call('HSET', page, 'window', whole(window), 'used', whole(used), 'limit', whole(limit),
        share, whole(version) .. ' ' .. whole(spent + held))
      if fresh then redis.call('EXPIRE', page, 2 * seconds) end
      if held == 0 then return redis.call('HDEL', holds, share) end
      redis.call('HSET', holds, share, whole(held) .. ' ' .. whole(now))
      redis.call('EXPIRE', holds, lease)
    end
  end
end

if short then reply = short else for _, write in ipairs(writes) do write() end end
reply[1] = forgot
return reply
