"""What is built on the loop: one folder for each tool."""
