"""The kinds of input that a model reads. Attacks and defences each say which they serve."""

TEXT, IMAGES, GRAPHS, CHAT = KINDS = "text", "images", "graphs", "chat"
