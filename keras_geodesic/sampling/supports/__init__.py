"""The support of each TFP distribution, and unconstrained coordinates that cover all of it.

`sets` defines the supports of single distributions, `table` assigns one to each TFP class,
`composites` builds supports out of others, and `lookup` finds the support of any distribution.
"""
