"""The sizes below which the in-place activation is not worth its launch."""

# A narrower layer, such as a shared expert, gives the kernel too few programs and saves little.
MIN_WIDTH = 1024
# Below this, an eager step has little memory to save, and stock's launch is quicker.
MIN_EAGER_ROWS = 512
