"""`dart view`: a read-only web app for a run, or for DART-GUI's trajectories."""

from dart.report.viewer._routes import serve_viewer

__all__ = ["serve_viewer"]
