"""The optimum under constraints: a projected Newton method, made of the general method's parts."""
