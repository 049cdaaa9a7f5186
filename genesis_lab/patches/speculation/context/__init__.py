"""GL8: drafts from the request's own text, beside a drafter's."""
