"""A guarded iSAM2, and the front ends that supply its measurements."""
