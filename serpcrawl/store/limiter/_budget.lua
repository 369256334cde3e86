-- An account's spending by the UTC calendar, over all its batches. It is counted even while no budget is set.
-- A day is its number since 1970, and a month the number of its first day.
local TODAY, WARN_AT = math.floor(clock[1] / 86400), 0.8
local account, budget_news

local function first_of_month(day)
  -- In eras of 400 years whose years start in March, so that a leap day comes last.
  local of_era = (day + 719468) % 146097
  local year = math.floor((of_era - math.floor(of_era / 1460) + math.floor(of_era / 36524) - math.floor(of_era / 146096)) / 365)
  local of_year = of_era - (365 * year + math.floor(year / 4) - math.floor(year / 100))
  return day - of_year + math.floor((153 * math.floor((5 * of_year + 2) / 153) + 2) / 5)
end

local function load_account()
  if account then return account end
  local limit, period, day, day_spent, month, month_spent =
    unpack(redis.call('HMGET', key.budget, 'limit', 'period', 'day', 'day_spent', 'month', 'month_spent'))
  account = {starts = {day = TODAY, month = first_of_month(TODAY)}, limit = tonumber(limit), period = period}
  -- Redis may have lost what the node set as it started.
  if not period and args.budget then account.limit, account.period = unpack(args.budget) end
  account.day = tonumber(day) == TODAY and tonumber(day_spent) or 0
  account.month = tonumber(month) == account.starts.month and tonumber(month_spent) or 0
  return account
end

-- Each is told to one node, once for each period and limit.
local function note_budget_news(level)
  local mark = string.format('%d %d', account.starts[account.period], account.limit)
  if not args.alerts or redis.call('HGET', key.budget, 'alerted_' .. level) == mark then return end
  redis.call('HSET', key.budget, 'alerted_' .. level, mark)
  budget_news = budget_news or {}
  budget_news[#budget_news + 1] = level
end

local function budget_refuses(price)
  load_account()
  if not account.limit or account[account.period] + price <= account.limit then return false end
  note_budget_news('end')
  account.refused = true
  redis.call('HSET', key.budget, 'refused', price)
  return true
end

-- A refund counts only in the period of the day on which its price was reserved.
local function spend(amount, day)
  load_account()
  local counts = {day = amount > 0 or day == TODAY, month = amount > 0 or (day or -1) >= account.starts.month}
  for period, does in pairs(counts) do
    if does then account[period] = math.max(0, account[period] + amount) end
  end
  account.changed = true
end

-- Returns what a node should know of the budget, if anything.
local function save_account()
  if not account then return end
  if account.changed then
    redis.call('HSET', key.budget, 'day', TODAY, 'day_spent', account.day, 'month', account.starts.month,
      'month_spent', account.month)
  end
  if not account.limit then return end
  if account.changed and account[account.period] >= WARN_AT * account.limit then note_budget_news('80') end
  if not (budget_news or account.refused) then return end
  return {limit = account.limit, period = account.period, spent = account[account.period], news = budget_news}
end
