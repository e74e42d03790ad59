"""The emulated RTUs, brokers and servers."""
