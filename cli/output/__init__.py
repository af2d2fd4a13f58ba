"""The printed summary, the report and the output directory."""
