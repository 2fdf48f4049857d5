"""Image classification: batches of pixels, and attacks that follow the gradient."""
