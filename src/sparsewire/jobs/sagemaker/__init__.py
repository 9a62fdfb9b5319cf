"""Everything that speaks to SageMaker: the target, its checks, the requests and the runner."""
