"""The report as one HTML page that needs no script and loads nothing."""
