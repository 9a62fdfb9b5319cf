"""The two places where a job can run. `protocol` has what each must do."""
