"""``augtta doctor``: what augtta finds on a machine, whether it is right there, and how fast."""
