"""The metrics that compare colour, pattern and texture inside the outline."""
