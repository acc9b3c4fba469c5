"""Commands that export kernels."""

COMMANDS = ()
