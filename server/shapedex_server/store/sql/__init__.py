"""Validation and execution of users' SQL."""
