"""Running many searches: one after another on a CPU, or in lockstep on an accelerator."""
