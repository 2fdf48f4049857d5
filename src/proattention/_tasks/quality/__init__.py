"""What a defence costs a language model on ordinary text and harmless requests."""
