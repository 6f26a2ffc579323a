"""Support vector machines: each fold resumes from the fit on all rows, and checks its optimum."""
