"""The embedded queue and worker, which need nothing installed and can take any runtime's settings."""

RUNTIMES = ("lease",)
