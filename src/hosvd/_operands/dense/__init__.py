"""Complete arrays in memory."""
