"""Due times, by the calendar."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import refused

from turnkeeper.triggers.schedule import find_next_time

NEW_YORK = "America/New_York"


def list_times(cron, zone, after, count):
    time = datetime.fromisoformat(after).timestamp()
    times = [time := find_next_time(cron, zone, time) for _ in range(count)]
    return [f"{datetime.fromtimestamp(time, ZoneInfo(zone)):%d %H:%M:%S%z}" for time in times]


@pytest.mark.parametrize(
    ("cron", "after", "expected"),
    [
        # On 14 March 2027 the clocks skip from 02:00 to 03:00.
        ("30 2 * * *", "2027-03-13T12:00-05:00", ["14 03:00:00-0400", "15 02:30:00-0400"]),
        ("5 30 2 * * *", "2027-03-13T12:00-05:00", ["14 03:00:05-0400", "15 02:30:05-0400"]),
        ("0 2,3 * * *", "2027-03-13T12:00-05:00", ["14 03:00:00-0400", "15 02:00:00-0400"]),
        # On 7 November they go from 02:00 back to 01:00.
        ("30 1 * * *", "2027-11-06T12:00-04:00", ["07 01:30:00-0400", "08 01:30:00-0500"]),
        ("5 30 1 * * *", "2027-11-06T12:00-04:00", ["07 01:30:05-0400", "08 01:30:05-0500"]),
        ("30 1 * * *", "2027-11-07T01:10-05:00", ["08 01:30:00-0500"]),
        ("@hourly", "2027-11-07T00:30-04:00", ["07 01:00:00-0400", "07 01:00:00-0500", "07 02:00:00-0500"]),
        ("0 9 * * MON-FRI", "2027-01-08T09:00-05:00", ["11 09:00:00-0500"]),
        ("*/20 * * * * *", "2027-01-08T09:00:30-05:00", ["08 09:00:40-0500", "08 09:01:00-0500"]),
    ],
)
def test_a_time_of_day_is_due_once_whatever_the_clocks_do(cron, after, expected):
    assert list_times(cron, NEW_YORK, after, len(expected)) == expected


@given(
    st.sampled_from([NEW_YORK, "Europe/Dublin", "Australia/Lord_Howe", "America/Santiago", "Asia/Kathmandu"]),
    st.integers(0, 3),
    st.integers(0, 59),
    st.floats(0, 7200),
)
def test_a_daily_schedule_runs_on_each_day_of_a_year_however_late_it_is_served(zone, hour, minute, delay):
    time = datetime(2026, 12, 31, 12, tzinfo=ZoneInfo(zone)).timestamp()
    days = []
    for _ in range(365):
        time = find_next_time(f"{minute} {hour} * * *", zone, time + delay)
        days.append(datetime.fromtimestamp(time, ZoneInfo(zone)).timetuple().tm_yday)
    assert days == list(range(1, 366))


@pytest.mark.parametrize(
    ("cron", "zone", "named"),
    [
        ("61 * * * *", "UTC", "minute"),
        ("* * *", "UTC", "number of fields"),
        ("0 0 30 2 *", "UTC", "day-of-month"),
        ("0 0 */30 * MON#2", "UTC", "never due"),
        ("@reboot", "UTC", "@reboot"),
        *(("@daily", zone, "time zone") for zone in ("Mars/Olympus", "Europe", "../UTC", "/etc/localtime")),
    ],
)
def test_a_wrong_schedule_is_refused_with_its_fault(cron, zone, named):
    with refused("invalid_request") as caught:
        find_next_time(cron, zone, 1.8e9)
    assert named in caught.value.problem.detail
