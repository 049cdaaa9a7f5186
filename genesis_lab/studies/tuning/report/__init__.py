"""A tuning run's sentences, tables and figures."""
