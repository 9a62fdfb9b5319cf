"""Jobs, on this machine and on SageMaker. `submit.py` lists their stages."""
