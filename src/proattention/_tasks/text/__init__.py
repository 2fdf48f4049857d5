"""Text classification: single texts or pairs, and attacks that only ask for scores."""
