"""Language models: what the defence costs in quality, and attacks on the instruction."""
