"""The released path of `morning`. The demo itself is in `tools/demo/`."""
