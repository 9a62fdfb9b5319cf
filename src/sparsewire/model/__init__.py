"""A model, from its files to its predictions.

`package` stores it, `loading` opens it and `startup` proves it with `probes`. `structure` and
`inputs` tell what it takes. `scoring` calls it, through `kernels` where there are any.
"""
