"""A language model that classifies texts, and attacks on the instruction that it is given."""
