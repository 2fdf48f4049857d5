"""Robust attention on tensors: the operators, their back ends and the choice between them."""
