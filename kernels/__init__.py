"""Problems, targets, intrinsics, legal schedules, source, compilers and launch plans."""
