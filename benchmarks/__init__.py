"""A regular package, or one of this name in site-packages (as in pyarrow 17) would hide it."""
