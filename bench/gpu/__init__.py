"""The real learner on random weights of a real model's shapes, beside a plain loop."""
