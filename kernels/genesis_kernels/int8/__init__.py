"""Products of INT4 weights in Marlin's layout, on INT8 tensor cores."""
