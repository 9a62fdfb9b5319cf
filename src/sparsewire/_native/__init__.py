"""All Cython and C. Python allocates and checks; these modules run the loops."""
