"""What a worker sets aside before it gives a patch memory. `fit` counts the same."""

GIB = 2**30
# How a patch's reason starts when it has stepped aside.
NO_ROOM = "the cache may need the memory"
# The most that torch has been seen to reserve, over the peak that a profile run allocates.
RESERVED_OVER_PEAK = 2.6
# The kernels and buffers that vLLM's warm-up loads after it has profiled.
WARM_UP_BYTES = GIB // 4
# What CUDA graphs have taken for one sequence, and for 256.
FEWEST_GRAPHS_BYTES = 0.27 * GIB
MOST_GRAPHS_BYTES = 0.75 * GIB


def for_steps(profiled_peak_bytes: float) -> float:
    return RESERVED_OVER_PEAK * profiled_peak_bytes + WARM_UP_BYTES


def for_graphs(max_num_seqs: int) -> float:
    fraction = min(max_num_seqs / 256, 1)
    return FEWEST_GRAPHS_BYTES + fraction * (MOST_GRAPHS_BYTES - FEWEST_GRAPHS_BYTES)
