"""The merchandiser's web console. It shows and gathers; `streams.admin` decides."""
