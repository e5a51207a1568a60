"""The parts of a self-contained HTML report. They know no method."""
