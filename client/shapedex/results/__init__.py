"""The results of queries and adds."""
