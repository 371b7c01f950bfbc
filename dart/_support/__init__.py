"""Small tools that know nothing of training: files, HTTP, images, seeds, statistics, the clock."""
