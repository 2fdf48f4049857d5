"""Node classification: one attacker changes the edges that all test nodes share."""
