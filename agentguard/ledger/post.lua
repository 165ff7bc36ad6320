-- Ledger.post. ARGV[3] has the entries as JSON. Returns {restored, short, page, ...}, where `short`
-- is {position, window, spent, reserved} or {}, and each page is a Summary and the share's spend.
local SWEEP_EVERY = 17
local check, posted, short, restored = ARGV[2] == '1', {}, {}, 0

local function read_entry(row)
  return {
    share = row[1], seconds = row[2], version = row[3], window = row[4], spent = row[5],
    held = row[6], spare = row[7], limit = row[8], enforced = row[9], declared = row[10],
    opening = row[11], confirmed = row[12],
    heard = {window = row[13], epoch = row[14], charged = row[15], forgiven = row[16]},
  }
end

-- Even and odd windows have a slot each, but a page that is ahead of the clock is never replaced.
local function open_page(slots, latest, entry, window, present)
  local at = window % 2 + 1
  if slots[at] == latest and latest.window > window then at = 3 - at end
  local page = new_page(slots[at], window)
  page.limit, page.declared = entry.limit, entry.declared
  page.keep_seconds = 2 * math.abs(entry.seconds)
  page.is_dropped = window < present - 1 or window < present and slots[at].window >= present
  if not page.is_dropped then slots[at] = page end
  return page
end

local function hold(page, entry)
  if entry.held == 0 then return redis.call('HDEL', page.holds, entry.share) end
  redis.call('HSET', page.holds, entry.share, words(entry.held, now, entry.spare))
  if entry.seconds ~= 0 then redis.call('EXPIRE', page.holds, 2 * math.abs(entry.seconds)) end
end

local function restore_page(page, heard)
  if heard.window ~= page.window or heard.epoch == 0 then return end
  if heard.epoch > page.epoch or heard.epoch == page.epoch and heard.charged > page.charged then
    page.epoch, page.inherited, page.was_reset = math.max(now_ms, heard.epoch + 1), page.charged, 0
    save(page)
  end
  if heard.epoch == page.epoch or page.was_reset == 1 then return end
  local charged = math.max(0, heard.charged - page.inherited)
  local forgiven = math.max(0, heard.forgiven - page.forgiven)
  if charged + forgiven == 0 then return end
  page.charged, page.inherited = page.charged + charged, page.inherited + charged
  page.unclaimed, page.forgiven = page.unclaimed + charged, page.forgiven + forgiven
  page.used, restored = math.max(0, page.used + charged - forgiven), 1
  save(page)
end

local function restore_share(page, entry)
  local share = share_of(page, entry.share)
  local lost = entry.confirmed - share.spent
  if lost <= 0 then return end
  local uncovered = page.was_reset == 1 and 0 or math.max(0, lost - page.unclaimed)
  page.unclaimed = math.max(0, page.unclaimed - lost)
  page.charged, page.used = page.charged + uncovered, page.used + uncovered
  share.spent, restored = entry.confirmed, 1
  save_share(page, entry.share)
end

local function note_limit(page, entry)
  if page.limit ~= entry.limit or page.declared ~= entry.declared then
    page.limit, page.declared = entry.limit, entry.declared
    save(page)
  end
end

local function increase(page, entry)
  local share = share_of(page, entry.share)
  if entry.version < share.version then return 0, 0 end
  local charged = math.max(0, entry.spent - share.spent)
  return charged, charged + entry.held - share.held
end

local function note_shortfall(position, page, ahead, entry)
  local _, more = increase(page, entry)
  for _, each in ipairs({page, ahead}) do
    if entry.enforced and more > 0 and each.used + more > entry.limit then
      local held = reserved(each)
      local is_spent = each.used - held + more > entry.limit
      if is_spent or #short == 0 then short = {position, each.window, each.used - held, held} end
      if is_spent and not each.is_dropped then
        each.refused = more
        save(each)
      end
    end
  end
end

local function write(page, ahead, entry)
  local share = share_of(page, entry.share)
  if entry.version < share.version then return end
  local charged, more = increase(page, entry)
  page.charged, page.used = page.charged + charged, math.max(0, page.used + more)
  share.version, share.spent, share.held = entry.version, share.spent + charged, entry.held
  save_share(page, entry.share)
  hold(page, entry)
  if ahead and ahead.window == page.window + 1 then
    ahead.used = math.max(0, ahead.used + more)
    save(ahead)
  end
end

for position, row in ipairs(cjson.decode(ARGV[3])) do
  local entry = read_entry(row)
  local slots, latest = slots_of(position)
  local last_opened = latest.window
  if last_opened == NONE then last_opened = math.max(entry.window, entry.heard.window) end
  local present = window_at(entry.seconds, last_opened)
  local window = entry.opening and present
    or page_in(slots, entry.window) and entry.window
    or math.min(entry.window, present)
  local page = page_in(slots, window) or open_page(slots, latest, entry, window, present)
  if entry.opening and window ~= entry.window then entry.spent, entry.confirmed = 0, 0 end
  local is_kept = window >= present - 1 and not page.is_dropped
  if is_kept then
    restore_page(page, entry.heard)
    restore_share(page, entry)
  end
  local ahead = latest.window > present and window == present and latest or nil
  if check then
    if is_kept then note_limit(page, entry) end
    local _, more = increase(page, entry)
    if page.used + more > entry.limit or entry.version % SWEEP_EVERY == 1 then sweep(page) end
    note_shortfall(position, page, ahead, entry)
  end
  posted[position] = {entry = entry, page = page, ahead = ahead, is_kept = is_kept}
end

for _, each in ipairs(posted) do
  if each.is_kept and #short == 0 then write(each.page, each.ahead, each.entry) end
end

local reply = {restored, short}
for _, each in ipairs(posted) do
  local page = each.page
  reply[#reply + 1] = {
    page.window, page.epoch, page.charged, page.forgiven, page.used,
    share_of(page, each.entry.share).spent,
  }
end
return reply
