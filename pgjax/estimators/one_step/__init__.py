"""Estimators of ∇ E[f(params, x)] for x ~ distribution(params), with no MDP."""
