"""`proattention reproduce`: the paper's experiments, as runs of `evaluate`."""
