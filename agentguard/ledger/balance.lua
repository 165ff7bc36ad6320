-- One account's balance: {window, spent, reserved, limit, declared, refused},
-- or {} if it is unused. With ARGV[3], what it has spent is then forgiven.
local slots, latest = slots_of(1)
local present = window_at(tonumber(ARGV[2]), latest.window)
local open_pages, fullest = {page_in(slots, present)}, nil
if latest.window > present then open_pages[#open_pages + 1] = latest end

for _, page in ipairs(open_pages) do
  sweep(page)
  local held = reserved(page)
  if not fullest or page.used > fullest[2] + fullest[3] then
    fullest = {page.window, page.used - held, held, page.limit, page.declared, page.refused}
  end
  if ARGV[3] == '1' then
    page.used, page.forgiven = held, page.forgiven + page.used - held
    page.epoch, page.was_reset = math.max(now_ms, page.epoch + 1), 1
    save(page)
  end
end
return fullest or {}
