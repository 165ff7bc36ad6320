-- Shared by the other scripts, which follow rules.py step for step and under the same names.
--
-- An account has two slots for pages, so that the server's clock can choose among keys that the
-- client declared. A slot is two hashes: the page's fields with each share's "version amount held",
-- and each live reservation's "held since spare".

local time = redis.call('TIME')
local now = tonumber(time[1])
local now_ms = now * 1000 + math.floor(time[2] / 1000)
local lease = tonumber(ARGV[1])

local FIELDS = {
  'window', 'epoch', 'limit', 'declared', 'used', 'charged', 'forgiven', 'refused', 'inherited',
  'unclaimed', 'was_reset',
}
local NONE = -1

local function months_since_1970(days)
  -- Count from March 1968, so that a leap day ends each four years. That holds until 2100.
  local day = days + 671
  local years = math.floor((4 * day + 3) / 1461)
  local day_of_year = day - math.floor(1461 * years / 4)
  return years * 12 + math.floor((5 * day_of_year + 2) / 153) - 22
end

-- `seconds` is the length of a window: 0 for a total, and negative for a lasting period.
local function window_at(seconds, last_opened)
  if seconds == 0 then return 0 end
  if seconds < 0 then return now < last_opened - seconds and last_opened or now end
  if seconds > 86400 then return months_since_1970(math.floor(now / 86400)) end
  return math.floor(now / seconds)
end

local function whole(number) return string.format('%.0f', number) end

local function words(first, second, third)
  return whole(first) .. ' ' .. whole(second) .. ' ' .. whole(third)
end

local function numbers(text)
  local found = {}
  for word in string.gmatch(text, '%d+') do found[#found + 1] = tonumber(word) end
  return unpack(found)
end

local function reserved(page)
  local total = 0
  for _, hold in ipairs(page.is_new and {} or redis.call('HVALS', page.holds)) do
    local held, since = numbers(hold)
    if now < since + lease then total = total + held end
  end
  return math.min(total, page.used)
end

local function new_page(slot, window)
  return {
    key = slot.key, holds = slot.holds, is_new = true, shares = {}, window = window,
    epoch = now_ms, limit = 0, declared = NONE, used = 0, charged = 0, forgiven = 0, refused = 0,
    inherited = 0, unclaimed = 0, was_reset = 0,
  }
end

-- An empty slot holds a new page of the window NONE.
local function read_slot(key, holds)
  local page = new_page({key = key, holds = holds}, NONE)
  local stored = redis.call('HMGET', key, unpack(FIELDS))
  for at, name in ipairs(FIELDS) do page[name] = tonumber(stored[at]) or page[name] end
  page.is_new = page.window == NONE
  if stored[1] and not stored[2] then  -- Written before pages had epochs.
    page.epoch, page.charged = 1, page.used - reserved(page)
  end
  return page
end

local accounts = {}

-- The two slots of the account at this position, and the one with the later window.
local function slots_of(position)
  local at = position * 4 - 3
  local slots = accounts[KEYS[at]]
    or {read_slot(KEYS[at], KEYS[at + 1]), read_slot(KEYS[at + 2], KEYS[at + 3])}
  accounts[KEYS[at]] = slots
  return slots, slots[1].window >= slots[2].window and slots[1] or slots[2]
end

local function page_in(slots, window)
  return slots[1].window == window and slots[1] or slots[2].window == window and slots[2] or nil
end

local function save(page)
  local values = {}
  for at, name in ipairs(FIELDS) do values[2 * at - 1], values[2 * at] = name, whole(page[name]) end
  if page.is_new then redis.call('UNLINK', page.key, page.holds) end
  redis.call('HSET', page.key, unpack(values))
  if page.is_new and page.keep_seconds > 0 then redis.call('EXPIRE', page.key, page.keep_seconds) end
  page.is_new = false
end

local function share_of(page, name)
  if not page.shares[name] then
    local stored = not page.is_new and redis.call('HGET', page.key, name)
    local version, amount, held = numbers(stored or '0 0 0')
    page.shares[name] = {version = version, spent = amount - held, held = held}
  end
  return page.shares[name]
end

local function save_share(page, name)
  local share = page.shares[name]
  save(page)
  redis.call('HSET', page.key, name, words(share.version, share.spent + share.held, share.held))
end

local function sweep(page)
  local holds = page.is_new and {} or redis.call('HGETALL', page.holds)
  for at = 1, #holds, 2 do
    local name, _, since, spare = holds[at], numbers(holds[at + 1])
    if now >= since + lease then
      redis.call('HDEL', page.holds, name)
      local share = spare and share_of(page, name)
      if share then
        spare = math.min(spare, share.held)
        share.held, page.used = share.held - spare, math.max(0, page.used - spare)
        save_share(page, name)
      end
    end
  end
end
