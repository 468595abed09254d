"""Every univariate and simplex distribution of NumPyro and distrax, against quadrature."""
