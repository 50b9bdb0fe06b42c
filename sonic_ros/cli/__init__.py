"""The `sonic` command."""
