"""A drill of real runs under troubles of the user's code, the machine and the terminal."""
