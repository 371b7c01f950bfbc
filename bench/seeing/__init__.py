"""Whether a tiny vision model learns, through `dart run`, a task whose answer is only in the image."""
