"""Self-contained HTML pages on training runs and on discovered categories."""

from graphprompt.report.discovery import write_discovery_report
from graphprompt.report.runs import write_report, write_run_report

__all__ = ["write_discovery_report", "write_report", "write_run_report"]
