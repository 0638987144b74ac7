"""A private network with rnicd and real Linux clients on it, for the tests and the demo."""
