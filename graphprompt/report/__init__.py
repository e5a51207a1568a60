"""The parts of a self-contained HTML report. Nothing here depends on a particular method."""
