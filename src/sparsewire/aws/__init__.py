"""What jobs and images both ask of AWS: calls, defaults, checks and logs."""
