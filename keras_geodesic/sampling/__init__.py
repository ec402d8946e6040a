"""Posterior sampling. `api.sample` is the way in."""
