"""The kinds of run. Each has its own data and its own search loop, as those really differ."""
