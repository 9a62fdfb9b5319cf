"""What the formats with named columns share.

`selection` says which column is which, and `schema` infers their types once for an input. Then
`roles` makes a Table of each batch, by way of `casting`; or `matrix` and `vectors` make a matrix.
"""
