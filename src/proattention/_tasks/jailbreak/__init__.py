"""Rule-breaking: whether attacks can make a chat model do what it is told not to."""
