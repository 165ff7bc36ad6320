-- Shared by the other scripts. An account has two pages, for even and for odd windows, so that
-- the server's clock can choose among keys that the client declared. A page is two hashes: its
-- totals with each share's "version amount", and each live reservation's "held since".

local now = tonumber(redis.call('TIME')[1])

local function months_since_1970(days)
  -- Count from March 1968, so that a leap day ends each four years. That holds until 2100.
  local day = days + 671
  local years = math.floor((4 * day + 3) / 1461)
  local day_of_year = day - math.floor(1461 * years / 4)
  return years * 12 + math.floor((5 * day_of_year + 2) / 153) - 22
end

local function present_window(seconds)
  if seconds > 86400 then return months_since_1970(math.floor(now / 86400)) end
  return math.floor(now / seconds)
end

local function page_of(account, window)
  local at = (account - 1) * 4 + window % 2 * 2
  return KEYS[at + 1], KEYS[at + 2]
end

local function pair(text)
  local first, second = string.match(text or '0 0', '(%d+) (%d+)')
  return tonumber(first), tonumber(second)
end

local function whole(number) return string.format('%.0f', number) end

local function reserved_in(holds, used, lease)
  local total = 0
  for _, hold in ipairs(redis.call('HVALS', holds)) do
    local held, since = pair(hold)
    if now < since + lease then total = total + held end
  end
  return math.min(total, used)
end
