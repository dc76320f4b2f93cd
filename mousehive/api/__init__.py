"""The workflows. Each returns data, and prints nothing."""
