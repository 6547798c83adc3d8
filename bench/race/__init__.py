"""The code behind tools/race."""
