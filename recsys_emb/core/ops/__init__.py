"""The few operations that decide the speed.

Each has a plain torch form, which a GPU runs, and beside it a fused numba kernel for the CPU.
"""
