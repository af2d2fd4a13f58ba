"""The baseline samplers that the benchmarks compare against."""
