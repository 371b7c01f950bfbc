"""Whether a tiny vision model learns a task whose answer is only in the image."""
