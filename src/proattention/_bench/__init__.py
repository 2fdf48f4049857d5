"""Time and memory of the operator and of whole models, against SDPA and the dense form."""
