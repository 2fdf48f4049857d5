"""Plain models as functions from inputs to outputs. They know nothing of defences."""
