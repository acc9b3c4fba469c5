"""Devices: launch by plan, verify, and time."""
