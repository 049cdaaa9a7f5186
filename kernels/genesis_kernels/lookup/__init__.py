"""Drafts from a request's own text: the earlier place that ends as the text does now."""
