"""The same task, model and number of episodes through trl's GRPOTrainer and through dart."""
