"""Planning leases that run several trials, and reading what they found."""
