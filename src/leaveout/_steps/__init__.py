"""What a fold learns anew ahead of the model: one module for each kind of step."""
