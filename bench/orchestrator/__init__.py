"""What coordinating costs: `dart run` beside a bare loop and a Ray design."""
