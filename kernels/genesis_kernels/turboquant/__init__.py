"""Attention that reads a compressed TurboQuant KV cache directly.

The Triton code uses flash-linear-attention's prefixes: `i_` is an index, `o_` a vector of offsets,
`m_` a mask, `p_` a pointer and `b_` a block of data. `D` is the head size, and `CACHE` is a
`attention.geometry.CacheGeometry`.
"""
