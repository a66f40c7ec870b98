"""What results share: their declaration, their printing and their tables."""
