"""Jobs, on this machine and on SageMaker, and the images they run in."""
