"""Self-contained HTML pages on training runs and on discovered categories."""

from graphprompt.report.discovery import write_discovery_report

__all__ = ["write_discovery_report"]
