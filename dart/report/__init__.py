"""A run's records, for people and for other programs."""

from dart.report._chat import chat_warning
from dart.report._dart_gui import export_dart_gui
from dart.report._export import export_rows
from dart.report._outages import Outage, Outages
from dart.report._rewards import format_components, format_mean, format_reward
from dart.report._scores import format_scores, to_scores
from dart.report._summary import format_summary
from dart.report._text import format_duration, format_error, printable
from dart.report._timeline import format_timeline, read_timeline
from dart.report._transcript import Transcript

__all__ = [
    "Outage",
    "Outages",
    "Transcript",
    "chat_warning",
    "export_dart_gui",
    "export_rows",
    "format_components",
    "format_duration",
    "format_error",
    "format_mean",
    "format_reward",
    "format_scores",
    "format_summary",
    "format_timeline",
    "printable",
    "read_timeline",
    "to_scores",
]
