"""What a CP fit minimises: the loss, and the update that keeps each mode within its constraints."""
