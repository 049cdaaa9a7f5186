"""GL7: long steps multiply INT4 weights on INT8 tensor cores."""
