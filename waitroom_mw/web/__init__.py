"""The wire: paths, tickets, endpoints, the wait page, and what admitted responses get."""
