"""Ordering, factorisation, solves and the selected inverse of sparse block matrices. Depends on arrays only."""
