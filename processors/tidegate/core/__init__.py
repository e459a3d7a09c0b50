"""The pure core: the authority stages, and the desk and policy that they follow. No I/O."""
