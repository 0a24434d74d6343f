"""A Gaussian belief over keyed variables, stored as its square-root information factor."""
