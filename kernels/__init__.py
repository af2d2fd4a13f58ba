"""All numba code. It imports no other package of stickbreak, and is not a public interface."""
