"""Celery workers: each takes one task at a time, and compiles, verifies and times its candidates."""
