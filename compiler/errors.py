"""The error for a model that the compiler does not support."""


class UnsupportedModelError(ValueError):
    """Raised when the compiler cannot parse part of a model. The message names that part."""
