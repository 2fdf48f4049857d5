"""Open models, with the defences that they were saved with."""
