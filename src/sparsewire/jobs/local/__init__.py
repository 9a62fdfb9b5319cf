"""The local runner: it plays the part of SageMaker against a server on this machine."""
