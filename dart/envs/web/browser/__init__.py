"""The browser process of a web app."""
