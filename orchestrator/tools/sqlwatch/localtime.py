"""SQL Server's times carry no offset. These turn them into instants and back."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

CLOCK_SKEW = timedelta(minutes=2)


def instant(local: datetime, zone: ZoneInfo, latest: datetime) -> datetime:
    """A time in the hour that repeats in autumn is its later reading, unless that is after `latest`.

    Too late an end costs at most one more refresh. Too early an end could pass an old refresh as fresh.
    """
    if local.tzinfo:
        return local.astimezone(UTC)
    earlier, later = sorted(local.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
    return later if later <= latest + CLOCK_SKEW else earlier


def wall_time(moment: datetime, zone: ZoneInfo) -> datetime:
    """To the second, because a `datetime` column rounds fractions and would never compare equal again."""
    return moment.astimezone(zone).replace(tzinfo=None, microsecond=0)
