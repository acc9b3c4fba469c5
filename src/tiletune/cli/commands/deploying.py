"""Commands that pin and ship kernels."""

COMMANDS = ()
