"""The studies, one folder each, and the registry that is the only list of them."""
