"""The pointwise likelihood and the label-invariant quantities of a fit."""
