"""The product of a few rows with a 16-bit matrix of few outputs, such as a router's."""
