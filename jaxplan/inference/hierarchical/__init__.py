"""The hierarchical model behind group fits, their intervals and the effects of covariates."""
