"""What is stored, with its versions and migrations."""
