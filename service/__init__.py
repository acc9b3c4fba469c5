"""The HTTP API, the database, task leases and the dashboard."""
