"""Where TPUs come from."""
