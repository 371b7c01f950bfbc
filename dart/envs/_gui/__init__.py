"""What the environments with a desktop share: comparing screens, and running shell commands."""
