"""The add pipeline: plan, read, segment, match with stored files, write."""
