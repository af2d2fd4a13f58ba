"""The ``stickbreak`` command."""
