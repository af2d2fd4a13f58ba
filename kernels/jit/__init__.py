"""Compilation options, dispatch, intrinsics and the disk cache."""
