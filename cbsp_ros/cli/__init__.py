"""The `cbsp` command."""
