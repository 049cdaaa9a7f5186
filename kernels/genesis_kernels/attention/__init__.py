"""Attention over a paged KV cache: one loop and one merge, with a loader for each format.

The Triton code uses flash-linear-attention's prefixes: `i_` is an index, `o_` a vector of offsets,
`m_` a mask, `p_` a pointer and `b_` a block of data. `D` is the head size. `CACHE` is a
`geometry.PageGeometry`, or TurboQuant's `CacheGeometry`.
"""
