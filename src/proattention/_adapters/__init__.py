"""Find the attention in a model, and route it through the robust operator."""
