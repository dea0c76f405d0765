"""The command line: arguments in, exit code out. Heavy imports wait for a command."""
