"""What test modules share. pytest finds it because conftest.py is beside it."""
