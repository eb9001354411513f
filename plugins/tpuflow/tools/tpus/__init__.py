"""What the everyday commands do to one TPU, whoever made it."""
