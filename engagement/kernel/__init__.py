"""The batched simulation kernel: SIMD layout, time step, compiled loop and initial states."""
