"""How many episodes the task sampler and DART's data choices need to reach a level of success."""
