"""The sizes that decide how much memory an INT8 product takes. It imports no torch."""

# Holds half of the 27B's largest matrix, and each of its others whole.
MAX_SLAB_BYTES = 96 * 2**20


def kept_bytes(num_outputs: int, num_inputs: int) -> int:
    """Returns what stays beside a layer: a float32 per output, and two 16-bit factors per input."""
    return 4 * (num_outputs + num_inputs)


def scratch_bytes(num_outputs: int, num_inputs: int, num_rows: int) -> int:
    """Returns the most that a product holds beside its input and its output."""
    return min(num_outputs * num_inputs, MAX_SLAB_BYTES) + num_rows * num_inputs
