"""A learned bijection `x = T(u)`, under which a posterior is close to a standard normal.

It is fitted to pairs of points `x` and gradients `g = ∇ log p(x)`. Everything is float64, with
one point in each row.
"""
