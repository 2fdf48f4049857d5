"""What every run has: its options, the models that it compares, its folder and its progress."""
