"""The line: its settings, its state machine on two stores, and a worker's view of it."""
