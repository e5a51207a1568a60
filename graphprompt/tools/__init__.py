"""The commands that work on top of training runs: `sweep`, `table`, `plan` and `doctor`."""
