"""Chooses which schedule to try next. Pure: it does no I/O and touches no device."""
