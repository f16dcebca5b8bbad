"""The processes and fakes that the interop tests run."""
