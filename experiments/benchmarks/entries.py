"""Reads the entries of ``cases`` in the results, for the report and for the manual."""

from typing import Any

from .settings import Setting

Entry = dict[str, Any]
# The key of each clock's quartiles. Only a run on CUDA has the second.
CLOCKS = {"Wall time": "quartiles", "Device time": "device_quartiles"}


def setting(entry: Entry) -> Setting:
    return Setting(*(entry[field] for field in Setting._fields))


def usual(entries: list[Entry]) -> list[Entry]:
    """Those that differ from their case's usual setting in nothing but their size."""
    return [entry for entry in entries if not setting(entry).variations]


def memory(entry: Entry, rival: str) -> float | None:
    """The peak that a call allocates, over the size of the gradients."""
    peak = entry.get("peak_bytes", {}).get(rival)
    return None if peak is None else peak / entry["parameter_bytes"]


def spread(quartiles: list[float], unit: float, digits: int) -> str:
    """A median, and half the interquartile range."""
    low, median, high = (t / unit for t in quartiles)
    return f"{median:.{digits}f} ± {(high - low) / 2:.{digits}f}"
