"""The kernel families. Each module holds one template's legality rules, constants and launch plan."""
