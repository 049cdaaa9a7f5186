"""A tuning run: its experiment, its folder, the search, and the loop that runs them."""
