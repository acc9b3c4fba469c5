"""Commands that browse the catalogue."""

COMMANDS = ()
