"""The analyses of van Opheusden et al. (2023), "Expertise increases planning depth"."""
