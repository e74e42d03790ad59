"""Spans of time, in seconds."""

HOUR_S = 3600
DAY_S = 24 * HOUR_S
WEEK_S = 7 * DAY_S
MONTH_S = 30 * DAY_S
LAST_TIME = 2.5e11  # since 1970: near the end of the calendar
