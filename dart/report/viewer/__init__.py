"""`dart view`: a read-only web app for one run or several, or for DART-GUI's trajectories."""

from dart.report.viewer._routes import serve_viewer

__all__ = ["serve_viewer"]
