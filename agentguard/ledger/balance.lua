-- One account in the present window: {window, spent, reserved, limit}, or {} if it is unused.
-- With ARGV[3], what it has spent is then forgiven.
local lease, window = tonumber(ARGV[1]), present_window(tonumber(ARGV[2]))
local page, holds = page_of(1, window)
local found = redis.call('HMGET', page, 'window', 'used', 'limit')
if tonumber(found[1]) ~= window then return {} end

local used = tonumber(found[2])
local reserved = reserved_in(holds, used, lease)
if ARGV[3] == '1' then redis.call('HSET', page, 'used', whole(reserved)) end
return {window, used - reserved, reserved, tonumber(found[3])}
