"""The order and caching of stages. No mathematics."""
