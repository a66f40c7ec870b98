"""What every public call stands on: its backend, its settings, its errors and its progress."""
