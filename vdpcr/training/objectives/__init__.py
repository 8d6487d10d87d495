"""What each training stage optimizes."""
