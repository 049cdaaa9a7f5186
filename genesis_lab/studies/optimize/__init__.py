"""The study that searches for the fastest config that meets a user's needs, and proves it."""
