-- Each account's balance: the figures of a Balance, or {} if it is unused.
-- With ARGV[2], what it has spent is then forgiven. The lengths of their windows follow.
local function balance(position, seconds)
  local slots, latest = slots_of(position)
  local present = window_at(seconds, latest.window)
  local open_pages, fullest = {page_in(slots, present)}, nil
  if latest.window > present then open_pages[#open_pages + 1] = latest end

  for _, page in ipairs(open_pages) do
    sweep(page)
    local held = reserved(page)
    if not fullest or page.used > fullest[2] + fullest[3] then
      fullest = {
        page.window, page.used - held, held, page.limit, page.declared, page.refused, page.epoch,
      }
    end
    if ARGV[2] == '1' then
      page.used, page.forgiven = held, page.forgiven + page.used - held
      page.epoch, page.was_reset = math.max(now_ms, page.epoch + 1), 1
      save(page)
    end
  end
  return fullest or {}
end

local reply = {}
for position = 1, #KEYS / 4 do reply[position] = balance(position, tonumber(ARGV[position + 2])) end
return reply
