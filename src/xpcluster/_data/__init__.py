"""Input: what kind it is, and how it is opened, checked and prepared."""
