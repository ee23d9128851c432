"""Answers each line of JSON on standard input with what Python's zoneinfo says, by brute force."""
import json
import sys
from datetime import datetime, timedelta, timezone
from zoneinfo import ZoneInfo

QUARTER = 900


def changes(zone, year):
    """The instants, in seconds, at which the zone's offset changes."""
    start = int(datetime(year, 1, 1, tzinfo=timezone.utc).timestamp())
    offset = lambda at: datetime.fromtimestamp(at, zone).utcoffset()
    days = [at for at in range(start, start + 365 * 86400, 86400) if offset(at) != offset(at + 86400)]
    return [at for day in days for at in range(day + QUARTER, day + 86401, QUARTER) if offset(at) != offset(at - QUARTER)]


def describe(zone, at):
    time = datetime.fromtimestamp(at, zone)
    midnight = at - at % QUARTER
    while datetime.fromtimestamp(midnight - 1, zone).date() == time.date():
        midnight -= QUARTER
    fields = [time.year, time.month, time.day, time.hour, time.minute, time.second, time.isoweekday()]
    fields += [time.timetuple().tm_yday, int(time.utcoffset().total_seconds())]
    return [time.isoformat(), time.strftime("%a %d %b %Y %I:%M %p %Z %z"), fields, midnight]


def instant(zone, text):
    return int(datetime.fromisoformat(text).replace(tzinfo=zone).timestamp())


def due(zone, minutes, hours, start, end):
    if len(hours) == 24:
        return [at for at in range(start + QUARTER, end + 1, QUARTER) if datetime.fromtimestamp(at, zone).minute in minutes]
    first = datetime.fromtimestamp(start, zone).replace(tzinfo=None) - timedelta(days=2)
    days = [first + timedelta(days=count) for count in range(10)]
    found = {int(day.replace(hour=hour, minute=minute, tzinfo=zone, fold=0).timestamp())
             for day in days for hour in hours for minute in minutes}
    return sorted(at for at in found if start < at <= end)


for line in sys.stdin:
    name, zone_name, *arguments = json.loads(line)
    print(json.dumps(globals()[name](ZoneInfo(zone_name), *arguments)))
