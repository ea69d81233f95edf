"""The pretrained networks of the `vision` extra. This is the only package that imports torch, and only on first use."""
